//! Stands between zipper and an HTTP server on loopback, as a bad network would.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

type Conduct = Arc<dyn Fn(Exchange) + Send + Sync>;

pub struct Relay {
    /// Such as `http://127.0.0.1:40123`.
    pub endpoint: String,
    conduct: Arc<Mutex<Conduct>>,
}

impl Relay {
    /// It starts by passing everything on.
    pub fn to(endpoint: &str) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = endpoint.strip_prefix("http://").unwrap().to_owned();
        let relay = Relay {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            conduct: Arc::new(Mutex::new(Arc::new(Exchange::pass))),
        };
        let conduct = Arc::clone(&relay.conduct);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (conduct, server) = (Arc::clone(&conduct.lock()), server.clone());
                std::thread::spawn(move || Exchange::begin(client, server).map(&*conduct));
            }
        });
        relay
    }

    /// From now on, `conduct` deals with each request.
    pub fn set(&self, conduct: impl Fn(Exchange) + Send + Sync + 'static) {
        *self.conduct.lock() = Arc::new(conduct);
    }
}

/// One request, whose head has been read. Dropping it hangs up.
pub struct Exchange {
    head: String,
    body: Vec<u8>,
    client: BufReader<TcpStream>,
    server: String,
}

impl Exchange {
    fn begin(client: TcpStream, server: String) -> Option<Exchange> {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while !head.ends_with("\r\n\r\n") {
            client.read_line(&mut head).ok().filter(|&read| read > 0)?;
        }
        head.insert_str(head.len() - 2, "connection: close\r\n");
        Some(Exchange { head, body: Vec::new(), client, server })
    }

    /// Whether it has this method, and these words in its path or headers.
    pub fn is(&self, method: &str, words: &str) -> bool {
        self.head.starts_with(method) && self.head.contains(words)
    }

    /// With no query.
    pub fn path(&self) -> &str {
        self.head.split([' ', '?']).nth(1).unwrap()
    }

    pub fn take_body(&mut self) -> Vec<u8> {
        self.receive(Duration::ZERO);
        self.body.clone()
    }

    /// Reads the rest of the request, in 100 pieces with a pause after each.
    pub fn receive(&mut self, pause: Duration) {
        let length = self.head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length: usize = length.map_or(0, |length| length.parse().unwrap());
        while self.body.len() < length {
            let piece = length.div_ceil(100).min(length - self.body.len());
            match self.client.by_ref().take(piece as u64).read_to_end(&mut self.body) {
                Ok(1..) => std::thread::sleep(pause),
                _ => return,
            }
        }
    }

    /// The server's answer, which the client has not yet been given.
    pub fn forward(&mut self) -> Vec<u8> {
        self.receive(Duration::ZERO);
        let (mut server, mut answer) = (TcpStream::connect(&self.server).unwrap(), Vec::new());
        let _ = server.write_all(&[self.head.as_bytes(), &self.body].concat());
        let _ = server.read_to_end(&mut answer);
        answer
    }

    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.client.get_mut().write_all(bytes);
    }

    pub fn pass(mut self) {
        let answer = self.forward();
        self.send(&answer);
    }

    /// Passes it on, and takes `span` over the body of the answer.
    pub fn trickle(mut self, span: Duration) {
        let answer = self.forward();
        let body = memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4;
        self.send(&answer[..body]);
        let pieces = answer[body..].chunks(answer.len().div_ceil(100));
        let pause = span / pieces.len().max(1) as u32;
        for piece in pieces {
            std::thread::sleep(pause);
            self.send(piece);
        }
    }

    /// Answers in the server's place.
    pub fn refuse(&mut self, status: u16) {
        self.answer(status, "");
    }

    pub fn answer(&mut self, status: u16, body: &str) {
        self.receive(Duration::ZERO);
        let headers = format!("connection: close\r\netag: \"0\"\r\ncontent-length: {}", body.len());
        self.send(format!("HTTP/1.1 {status} Said\r\n{headers}\r\n\r\n{body}").as_bytes());
    }

    /// Says no more, until the client hangs up.
    pub fn stall(mut self) {
        let _ = std::io::copy(&mut self.client, &mut std::io::sink());
    }
}
