//! A FOREIGN KEY clause.

use super::tokens::Tokens;
use crate::proto::ForeignKey;
use crate::proto::foreign_key::Rule;

/// Reads what follows the words FOREIGN KEY. Also gives tokens that stand at the parent's name.
pub fn parse(name: Option<String>, mut tokens: Tokens) -> Option<(ForeignKey, Tokens)> {
    tokens.eat("if not exists");
    let columns = tokens.group().or_else(|| tokens.name().and_then(|_| tokens.group()))?.names()?;
    tokens.eat("references").then_some(())?;
    let parent = tokens;
    tokens.column()?;
    let parent_columns = tokens.group()?.names().filter(|names| names.len() == columns.len())?;
    let rule = |clause: &str| {
        let mut rest = tokens;
        match rest.skip_past(clause) {
            true if rest.eat("cascade") => Rule::Cascade,
            true if rest.eat("set null") => Rule::SetNull,
            _ => Rule::Restrict,
        }
        .into()
    };
    let (name, on_delete, on_update) =
        (name.unwrap_or_default(), rule("on delete"), rule("on update"));
    let key =
        ForeignKey { name, columns, parent: String::new(), parent_columns, on_delete, on_update };
    Some((key, parent))
}
