//! A file's text as a message shows it.

/// Quoted, escaped and short.
pub fn excerpt(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    let shown = String::from_utf8_lossy(&text[..text.len().min(120)]);
    format!("{shown:?}{}", if text.len() > 120 { "..." } else { "" })
}
