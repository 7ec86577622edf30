//! One connection to a Hive metastore, and its calls by name.

use std::io::{BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol,
};

use super::kerberos::Kerberos;
use super::wire::{Fields, Value};
use crate::config::CatalogOptions;

const CONNECTING: Duration = Duration::from_secs(10);

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    address: String,
    pub user: String,
}

/// An exception that the call declares, by its number there.
#[derive(Debug, thiserror::Error)]
#[error("the metastore refuses {call}: {message}")]
pub struct Refusal {
    call: &'static str,
    number: i16,
    pub message: String,
}

/// `None` if the call ended in the exception with this number.
pub fn unless<T>(number: i16, answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.downcast_ref::<Refusal>().is_some_and(|it| it.number == number) => {
            Ok(None)
        }
        answer => answer.map(Some),
    }
}

impl Connection {
    /// To the first of the servers that answers.
    pub fn open(servers: &[(String, u16)], options: &CatalogOptions) -> Result<Connection> {
        let mut causes = Vec::new();
        for (host, port) in servers {
            match Connection::to(host, *port, options) {
                Ok(connection) => return Ok(connection),
                Err(error) => causes.push(format!("{error:#}")),
            }
        }
        bail!("{}", causes.join("\n"))
    }

    fn to(host: &str, port: u16, options: &CatalogOptions) -> Result<Connection> {
        let address = format!("{host}:{port}");
        let connect = || {
            let mut last = Err(anyhow!("the name has no address"));
            for socket in address.to_socket_addrs()? {
                last = last.or_else(|_| {
                    Ok(TcpStream::connect_timeout(&socket, CONNECTING.min(options.timeout.0))?)
                });
            }
            let stream = last?;
            stream.set_read_timeout(Some(options.timeout.0))?;
            stream.set_write_timeout(Some(options.timeout.0))?;
            anyhow::Ok(stream)
        };
        let stream = connect().map_err(|error| {
            anyhow!("cannot reach the metastore at {address}: {error}\nhint: check that it is up, and export.catalog")
        })?;
        let stream: Box<dyn Stream> = match options
            .metastore_principal
            .as_ref()
            .and_then(|it| it.split_once('/'))
        {
            None => Box::new(stream),
            Some((service, rest)) => {
                let named = rest
                    .split('@')
                    .next()
                    .unwrap_or_default()
                    .replace("_HOST", &host.to_lowercase());
                Box::new(Kerberos::log_in(stream, service, &named).map_err(|error| {
                    anyhow!(
                        "cannot log in to the metastore at {address}: {error}\nhint: run kinit, or set \
                         KRB5_CLIENT_KTNAME to a keytab; check `metastore_principal`, and that SASL's GSSAPI module is installed"
                    )
                })?)
            }
        };
        let user = options.user.clone().or_else(|| std::env::var("HADOOP_USER_NAME").ok());
        let user = user.or_else(|| whoami::username().ok()).unwrap_or("zipper".into());
        let mut connection = Connection { stream: BufReader::new(stream), address, user };
        if options.metastore_principal.is_none() {
            let who = [connection.user[..].into(), Value::from(&[][..] as &[&str])];
            connection.call("set_ugi", who)?;
        }
        Ok(connection)
    }

    /// The answer's field 0 is what the call returns.
    pub fn call<const N: usize>(
        &mut self,
        call: &'static str,
        arguments: [Value; N],
    ) -> Result<Fields> {
        let (kind, mut answer) = self.exchange(call, Fields((1..).zip(arguments).collect())).map_err(|error| {
            let cause = match error.downcast_ref() {
                Some(thrift::Error::Transport(it)) => it.message.clone(),
                _ => error.to_string(),
            };
            anyhow!(
                "the metastore at {} has not answered {call}: {cause}\nhint: check that it is up, and in \
                 `catalog_options` the `timeout`, and `metastore_principal` if it has Kerberos",
                self.address
            )
        })?;
        if kind == TMessageType::Exception {
            bail!(
                "the metastore fails at {call}: {}\nhint: see its log; Hive 2.3 or later is needed",
                answer.text(1)
            );
        }
        match answer.0.split_off(&1).pop_first() {
            None => Ok(answer),
            Some((number, thrown)) => {
                let message =
                    thrown.fields().text(1).split("\n\tat ").next().unwrap_or_default().into();
                Err(Refusal { call, number, message }.into())
            }
        }
    }

    fn exchange(&mut self, call: &str, arguments: Fields) -> Result<(TMessageType, Fields)> {
        let mut request = Vec::new();
        let mut to = TBinaryOutputProtocol::new(&mut request, true);
        to.write_message_begin(&TMessageIdentifier::new(call, TMessageType::Call, 0))?;
        arguments.write(&mut to)?;
        self.stream.get_mut().write_all(&request).context("the request was not taken")?;
        let mut from = TBinaryInputProtocol::new(&mut self.stream, true);
        Ok((from.read_message_begin()?.message_type, Fields::read(&mut from, 0)?))
    }
}
