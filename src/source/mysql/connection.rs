//! One connection, with errors that name the server and the remedy but never the password.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, OptsBuilder, Row, SslOpts, Value};
use tokio::runtime::Runtime;

use crate::config::{Mysql, Server};
use crate::model::time::{Micros, Zone};

const TO_CONNECT: Duration = Duration::from_secs(15);
/// No query asks for more than a chunk.
const TO_ANSWER: Duration = Duration::from_secs(120);

/// Waiting long behind an ALTER would hold up those who wait behind us.
const SESSION: [&str; 3] = [
    "SET NAMES utf8mb4",
    "SET time_zone = '+00:00', sql_mode = '', lock_wait_timeout = 30, autocommit = 1",
    "SET SESSION TRANSACTION READ ONLY",
];

pub struct Connection {
    pub address: String,
    /// `None` once it has failed.
    conn: Option<Conn>,
    runtime: Runtime,
}

impl Connection {
    pub fn open(settings: &Mysql, server: &Server) -> Result<Connection> {
        let tls = (settings.tls || settings.ca_file.is_some()).then(|| {
            let own = Vec::from_iter(settings.ca_file.clone().map(Into::into));
            SslOpts::default().with_disable_built_in_roots(!own.is_empty()).with_root_certs(own)
        });
        let options = OptsBuilder::default()
            .ip_or_hostname(&server.host)
            .tcp_port(server.port)
            .user(Some(&server.user))
            .pass(server.password.as_ref().map(|it| it.reveal()))
            // Through a tunnel, the socket that the server names may be another's.
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .ssl_opts(tls)
            .init(SESSION.to_vec());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let address = server.address();
        let opened =
            runtime.block_on(async { tokio::time::timeout(TO_CONNECT, Conn::new(options)).await });
        let conn =
            opened.map_or(Err(None), |it| it.map_err(Some)).map_err(|it| explain(&address, it))?;
        Ok(Connection { address, conn: Some(conn), runtime })
    }

    /// Visits each row's values, as MySQL prints them.
    pub fn each(&mut self, sql: &str, mut visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        let mut conn = self.conn.take().ok_or_else(|| explain(&self.address, None))?;
        let mut visited = Ok(());
        let query = async {
            let mut result = conn.query_iter(sql).await?;
            while let Some(row) = result.next().await? {
                visited = std::mem::replace(&mut visited, Ok(())).and_then(|()| visit(&row));
            }
            Ok(())
        };
        match self.runtime.block_on(async { tokio::time::timeout(TO_ANSWER, query).await }) {
            Ok(done @ (Ok(()) | Err(Error::Server(_)))) => {
                self.conn = Some(conn);
                done.map_err(|error| explain(&self.address, Some(error))).and(visited)
            }
            failed => {
                let _entered = self.runtime.enter();
                drop(conn);
                Err(explain(&self.address, failed.ok().and_then(Result::err)))
            }
        }
    }

    pub fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.each(sql, |row| {
            let text =
                |index| String::from_utf8_lossy(bytes(row, index).unwrap_or_default()).into();
            rows.push((0..row.len()).map(text).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    fn text(&mut self, sql: &str) -> Result<String> {
        Ok(self.texts(sql)?.concat().join(" "))
    }

    /// The server's clock.
    pub fn now(&mut self) -> Result<Micros> {
        let now = self.text("SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)")?;
        now.parse().with_context(|| format!("MySQL at {} gives its time as {now:?}", self.address))
    }

    /// Where its binlog ends, as a text that changes with each transaction.
    pub fn binlog_end(&mut self) -> Result<String> {
        // Before 8.2 it has only the old name.
        self.text("SHOW BINARY LOG STATUS").or_else(|error| {
            match format!("{error}").contains("syntax") {
                true => self.text("SHOW MASTER STATUS"),
                false => Err(error),
            }
        })
    }

    /// Its default zone, unless only its operating system knows that.
    pub fn zone(&mut self) -> Result<Option<String>> {
        let named = self.text("SELECT @@global.time_zone")?;
        if Zone::named(&named).is_ok() {
            return Ok(Some(named));
        }
        let mut offset = |day: &str| {
            let noon = format!("CONCAT(YEAR(NOW()), '-{day} 12:00:00')");
            self.text(&format!(
                "SELECT TIMESTAMPDIFF(MINUTE, {noon}, CONVERT_TZ({noon}, '+00:00', 'SYSTEM'))"
            ))
        };
        let (winter, summer) = (offset("01-15")?, offset("07-15")?);
        let minutes = winter.parse::<i32>().ok().filter(|_| winter == summer);
        Ok(minutes.map(|it| {
            format!("{}{:02}:{:02}", if it < 0 { '-' } else { '+' }, it.abs() / 60, it.abs() % 60)
        }))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(conn) = self.conn.take() {
            let _ = self
                .runtime
                .block_on(async { tokio::time::timeout(TO_CONNECT, conn.disconnect()).await });
        }
    }
}

/// `None` for NULL.
pub fn bytes(row: &Row, index: usize) -> Option<&[u8]> {
    match row.as_ref(index)? {
        Value::Bytes(bytes) => Some(bytes),
        _ => None,
    }
}

/// `None` if it did not answer in time.
fn explain(address: &str, error: Option<Error>) -> anyhow::Error {
    let (cause, hint) = match error {
        None => ("it did not answer in time".into(), "check that it is running and can be reached"),
        Some(Error::Server(error)) => match error.code {
            1045 | 1698 => (error.message, "check the user and the password in mysql.url"),
            1044 | 1142 | 1143 | 1227 => {
                (error.message, "grant the user SELECT and REPLICATION CLIENT")
            }
            3159 => (error.message, "set `tls = true` or `ca_file` under [mysql]"),
            _ => (error.message, "nothing was changed there; try again"),
        },
        Some(other) => (
            anyhow!(other).root_cause().to_string(),
            "check that it is running, and mysql.url and `ca_file`",
        ),
    };
    anyhow!("MySQL at {address}: {cause}\nhint: {hint}")
}
