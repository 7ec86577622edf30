//! A command's input and output, between its thread and a client that may be slow.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::timeout;

/// After this long with no input, what has come is committed.
const LULL: Duration = Duration::from_millis(200);
const LINGER: Duration = Duration::from_secs(2);

pub struct Upload {
    parts: Option<BodyDataStream>,
    part: Bytes,
    patience: Duration,
    is_flowing: bool,
    runtime: Handle,
}

impl Upload {
    pub fn new(body: Body, patience: Duration) -> Upload {
        let (parts, runtime) = (Some(body.into_data_stream()), Handle::current());
        Upload { parts, part: Bytes::new(), patience, is_flowing: true, runtime }
    }

    /// `None` if the body breaks off, or has no line break within `longest` bytes.
    pub async fn line(&mut self, longest: usize) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        while line.last() != Some(&b'\n') && line.len() <= longest {
            self.part = self.parts.as_mut()?.next().await?.ok()?;
            let end = memchr::memchr(b'\n', &self.part).map_or(self.part.len(), |at| at + 1);
            line.extend_from_slice(&self.part.split_to(end));
        }
        (line.len() <= longest).then_some(line)
    }
}

impl Read for Upload {
    /// Like a local pipe, it tells of a lull with `Interrupted`.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty() {
            let Some(parts) = &mut self.parts else { break };
            let wait = if self.is_flowing { LULL } else { self.patience };
            match self.runtime.block_on(async { timeout(wait, parts.next()).await }) {
                Ok(None) => self.parts = None,
                Ok(Some(part)) => {
                    (self.part, self.is_flowing) = (part.map_err(io::Error::other)?, true)
                }
                Err(_) if std::mem::take(&mut self.is_flowing) => {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                Err(_) => {
                    let cause = "the upload stalled for longer than access.timeout";
                    return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
                }
            }
        }
        let length = buffer.len().min(self.part.len());
        self.part.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

impl Drop for Upload {
    /// To close on unread bytes would reset the connection before the client has read why.
    fn drop(&mut self) {
        if let Some(mut parts) = self.parts.take() {
            let drain = async move { while let Some(Ok(_)) = parts.next().await {} };
            self.runtime.spawn(async { timeout(LINGER, drain).await });
        }
    }
}

/// How long a command waits for its reader.
pub struct Patience {
    pub at_once: Duration,
    pub in_all: Duration,
}

pub struct Download {
    /// Gone once an item has been lost, so that the output never has a hole.
    items: Option<mpsc::Sender<Vec<u8>>>,
    patience: Patience,
    runtime: Handle,
}

impl Download {
    pub fn new(items: mpsc::Sender<Vec<u8>>, patience: Patience) -> Download {
        Download { items: Some(items), patience, runtime: Handle::current() }
    }

    pub fn send(&mut self, item: Vec<u8>) -> io::Result<()> {
        let too_slow = || {
            let cause = "the output was not read in time, and is incomplete\n\
                         hint: write it to a file, or raise access.timeout";
            io::Error::new(io::ErrorKind::TimedOut, cause)
        };
        let items = self.items.take().ok_or_else(too_slow)?;
        match items.try_send(item) {
            Ok(()) => {}
            Err(TrySendError::Closed(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(TrySendError::Full(item)) => {
                let (wait, began) =
                    (self.patience.at_once.min(self.patience.in_all), Instant::now());
                let sent = self.runtime.block_on(items.send_timeout(item, wait));
                self.patience.in_all = self.patience.in_all.saturating_sub(began.elapsed());
                sent.map_err(|_| too_slow())?;
            }
        }
        self.items = Some(items);
        Ok(())
    }
}
