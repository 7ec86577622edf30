//! An Iceberg REST catalog on loopback, which judges commits by the `iceberg` library's rules.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use iceberg::spec::{
    FormatVersion, Schema, SortOrder, TableMetadata, TableMetadataBuilder, UnboundPartitionSpec,
};
use iceberg::{TableRequirement, TableUpdate};
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

/// What becomes of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Served,
    Refused(u16),
    /// It takes effect, and the connection is closed.
    AnswerLost,
}

pub struct Request {
    pub path: String,
    pub head: String,
    pub body: String,
}

impl Request {
    pub fn is_commit(&self) -> bool {
        self.path.contains("/tables/") && !self.body.is_empty()
    }
}

type Judge = Arc<dyn Fn(&Request) -> Fate + Send + Sync>;

#[derive(Clone)]
pub struct Catalog {
    pub url: String,
    warehouse: PathBuf,
    pub tables: Arc<Mutex<BTreeMap<String, TableMetadata>>>,
    judge: Arc<Mutex<Judge>>,
}

impl Catalog {
    pub fn start(warehouse: &Path) -> Catalog {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let judge: Judge = Arc::new(|_| Fate::Served);
        let catalog = Catalog {
            url,
            warehouse: warehouse.into(),
            tables: Arc::default(),
            judge: Arc::new(Mutex::new(judge)),
        };
        let serving = catalog.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serving = serving.clone();
                std::thread::spawn(move || serving.serve(stream));
            }
        });
        catalog
    }

    /// From now on, `judge` sees each request first.
    pub fn set(&self, judge: impl Fn(&Request) -> Fate + Send + Sync + 'static) {
        *self.judge.lock() = Arc::new(judge);
    }

    pub fn table(&self, name: &str) -> TableMetadata {
        self.tables.lock()[name].clone()
    }

    /// As another writer would.
    pub fn change(
        &self,
        name: &str,
        change: impl FnOnce(TableMetadataBuilder) -> iceberg::Result<TableMetadataBuilder>,
    ) {
        let changed = change(self.table(name).into_builder(None)).unwrap().build().unwrap();
        self.tables.lock().insert(name.into(), changed.metadata);
    }

    fn serve(&self, mut stream: TcpStream) -> Option<()> {
        let (mut reader, mut head) = (BufReader::new(&stream), String::new());
        while reader.read_line(&mut head).ok()? > 2 {}
        let length = head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut body).ok()?;
        let request = Request { path: head.split([' ', '?']).nth(1)?.into(), head, body };
        let judge = self.judge.lock().clone();
        let (status, answer) = match judge(&request) {
            Fate::Served => self.answer(&request),
            Fate::Refused(status) => (status, json!({"error": {"message": "not today"}})),
            Fate::AnswerLost => {
                self.answer(&request);
                return None;
            }
        };
        let answer = answer.to_string();
        write!(
            stream,
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{answer}",
            answer.len()
        )
        .ok()
    }

    fn answer(&self, request: &Request) -> (u16, Value) {
        let (body, mut tables) =
            (serde_json::from_str(&request.body).unwrap_or(Value::Null), self.tables.lock());
        let failure = |status, message: &str| (status, json!({"error": {"message": message}}));
        let name = match Vec::from_iter(request.path.split('/').skip(2))[..] {
            ["config"] => return (200, json!({"defaults": {}, "overrides": {"prefix": "a/b"}})),
            ["oauth", "tokens"] => {
                return (200, json!({"access_token": format!("token-{}", fastrand::u32(..))}));
            }
            ["a", "b", "namespaces", _] => return (200, json!({})),
            ["a", "b", "namespaces", database, "tables"] => {
                let name = format!("{database}.{}", body["name"].as_str().unwrap());
                if tables.contains_key(&name) {
                    return failure(409, "it exists");
                }
                tables.insert(name.clone(), self.create(&name, body.clone()));
                name
            }
            ["a", "b", "namespaces", database, "tables", table] => format!("{database}.{table}"),
            _ => return failure(400, "no such route"),
        };
        let Some(table) = tables.get_mut(&name) else { return failure(404, "no such table") };
        if request.is_commit() {
            let requirements: Vec<TableRequirement> =
                from_value(body["requirements"].clone()).unwrap();
            if let Err(error) = requirements.iter().try_for_each(|it| it.check(Some(table))) {
                return failure(409, &error.to_string());
            }
            let updates: Vec<TableUpdate> = from_value(body["updates"].clone()).unwrap();
            let builder = updates
                .into_iter()
                .try_fold(table.clone().into_builder(None), |it, update| update.apply(it));
            *table = builder.unwrap().build().unwrap().metadata;
        }
        (200, json!({"metadata-location": "", "metadata": table}))
    }

    fn create(&self, name: &str, mut body: Value) -> TableMetadata {
        let schema: Schema = from_value(body["schema"].take()).unwrap();
        let spec: UnboundPartitionSpec = from_value(body["partition-spec"].take()).unwrap();
        let mut properties: HashMap<String, String> =
            from_value(body["properties"].take()).unwrap();
        assert_eq!(properties.remove("format-version").unwrap(), "2");
        let location = body["location"]
            .as_str()
            .map_or(format!("file://{}/{name}", self.warehouse.display()), Into::into);
        let builder = TableMetadataBuilder::new(
            schema,
            spec,
            SortOrder::unsorted_order(),
            location,
            FormatVersion::V2,
            properties,
        );
        builder.unwrap().build().unwrap().metadata
    }
}
