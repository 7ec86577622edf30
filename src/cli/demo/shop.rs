//! A made-up shop's database, which publishes each change that is made to it.

use anyhow::Result;
use serde_json::{Value, json};

use super::source::Source;
use crate::model::time::{DAY, Micros, SECOND};

pub const CUSTOMERS: &str = "shop.customers";
const ORDERS: &str = "shop.orders";
const PRODUCTS: &str = "shop.products";

const CITIES: [&str; 8] =
    ["Lisbon", "Oslo", "Chengdu", "Lima", "Nairobi", "Osaka", "Toronto", "Kraków"];
const TIERS: [&str; 3] = ["standard", "silver", "gold"];
const GOODS: [&str; 6] = ["teapot", "kettle", "cup", "strainer", "caddy", "tray"];
const COLOURS: [&str; 5] = ["white", "celadon", "copper", "slate", "indigo"];
/// Order ids are past 2^53, as those of a snowflake generator are.
const FIRST_ORDER: u64 = 7_301_459_226_118_000_001;

pub struct Shop {
    pub source: Source,
    pub changes: u64,
    random: fastrand::Rng,
    customers: Vec<Value>,
    products: Vec<Value>,
    /// Those that are not yet delivered or cancelled.
    orders: Vec<Value>,
    next_order: u64,
}

impl Shop {
    pub fn new(source: Source) -> Shop {
        let (customers, products, orders) = Default::default();
        let random = fastrand::Rng::with_seed(2);
        Shop { source, changes: 0, random, customers, products, orders, next_order: FIRST_ORDER }
    }

    /// Busiest in the afternoon, and quiet at night.
    pub fn trade_between(&mut self, mut time: Micros, until: Micros) -> Result<()> {
        loop {
            let of_day = time.rem_euclid(DAY) as f64 / DAY as f64;
            let bustle = 1.15 - ((of_day - 0.1) * std::f64::consts::TAU).cos();
            time += (1 + (self.random.f64() * 260.0 / bustle) as Micros) * SECOND;
            if time >= until {
                return Ok(());
            }
            self.act(time)?;
        }
    }

    /// An UPDATE that was meant for one customer, with good changes around it in the same second.
    pub fn forget_the_where(&mut self, time: Micros) -> Result<()> {
        self.sign_up(time)?;
        self.source.begin("UPDATE customers SET balance = 0".into());
        for row in &mut self.customers {
            let images = set(row, "balance", "0.00".into());
            self.changes += 1;
            self.source.publish(CUSTOMERS, json!({"id": row["id"]}), images, time)?;
        }
        self.set_customer(6, "balance", "25.00".into(), time)
    }

    pub fn act(&mut self, time: Micros) -> Result<()> {
        match self.random.u32(..100) {
            _ if self.products.len() < GOODS.len() * COLOURS.len() => self.stock(time),
            roll if roll < 18 || self.customers.is_empty() => self.sign_up(time),
            18..58 => self.change_customer(time),
            roll if roll < 72 || self.orders.is_empty() => self.order(time),
            72..96 => self.move_order(time),
            _ => self.reprice(time),
        }
    }

    fn sign_up(&mut self, time: Micros) -> Result<()> {
        let id = self.customers.len() + 1;
        let row = json!({
            "id": id, "email": format!("customer{id}@example.com"), "city": self.one_of(&CITIES),
            "tier": TIERS[0], "balance": self.money(),
        });
        self.customers.push(row.clone());
        self.publish(CUSTOMERS, [Value::Null, row], time)
    }

    fn change_customer(&mut self, time: Micros) -> Result<()> {
        let index = self.random.usize(..self.customers.len());
        let (column, value) = match self.random.u32(..10) {
            ..5 => ("balance", self.money()),
            5..8 => ("city", self.one_of(&CITIES)),
            _ => ("tier", self.one_of(&TIERS)),
        };
        self.set_customer(index, column, value, time)
    }

    fn set_customer(
        &mut self,
        index: usize,
        column: &str,
        value: Value,
        time: Micros,
    ) -> Result<()> {
        let images = set(&mut self.customers[index], column, value);
        self.publish(CUSTOMERS, images, time)
    }

    fn order(&mut self, time: Micros) -> Result<()> {
        let product = self.random.usize(..self.products.len());
        let row = json!({
            "id": self.next_order, "customer_id": self.random.usize(1..=self.customers.len()),
            "product_id": product + 1, "total": self.products[product]["price"], "status": "paid",
        });
        self.next_order += 1;
        self.orders.push(row.clone());
        self.publish(ORDERS, [Value::Null, row], time)
    }

    fn move_order(&mut self, time: Micros) -> Result<()> {
        let index = self.random.usize(..self.orders.len());
        let images = if self.orders[index]["status"] == "shipped" {
            set(&mut self.orders.swap_remove(index), "status", "delivered".into())
        } else if self.random.u32(..6) == 0 {
            [self.orders.swap_remove(index), Value::Null]
        } else {
            set(&mut self.orders[index], "status", "shipped".into())
        };
        self.publish(ORDERS, images, time)
    }

    fn stock(&mut self, time: Micros) -> Result<()> {
        let index = self.products.len();
        let name = format!("{} {}", COLOURS[index / GOODS.len()], GOODS[index % GOODS.len()]);
        let row = json!({"id": index + 1, "name": name, "price": self.money()});
        self.products.push(row.clone());
        self.publish(PRODUCTS, [Value::Null, row], time)
    }

    fn reprice(&mut self, time: Micros) -> Result<()> {
        let (index, price) = (self.random.usize(..self.products.len()), self.money());
        let images = set(&mut self.products[index], "price", price);
        self.publish(PRODUCTS, images, time)
    }

    fn money(&mut self) -> Value {
        format!("{}.{:02}", self.random.u32(5..400), self.random.u32(..100)).into()
    }

    fn one_of(&mut self, choices: &[&str]) -> Value {
        choices[self.random.usize(..choices.len())].into()
    }

    /// As a transaction of its own. Like MySQL, it logs nothing for an update that changes nothing.
    fn publish(&mut self, table: &str, images: [Value; 2], time: Micros) -> Result<()> {
        let [before, after] = &images;
        if before == after {
            return Ok(());
        }
        let id = after.get("id").unwrap_or(&before["id"]);
        self.changes += 1;
        self.source.begin(statement(table.trim_start_matches("shop."), id, before, after));
        self.source.publish(table, json!({"id": id}), images, time)
    }
}

/// The SQL that would have made one row's change.
fn statement(table: &str, id: &Value, before: &Value, after: &Value) -> String {
    let Some(row) = after.as_object() else {
        return format!("DELETE FROM {table} WHERE id = {id}");
    };
    let changed = row.iter().filter(|&(name, value)| before[name] != *value);
    let values = changed.map(|(name, value)| format!("{name} = {value}").replace('"', "'"));
    let values = Vec::from_iter(values).join(", ");
    match before {
        Value::Null => format!("INSERT INTO {table} SET {values}"),
        _ => format!("UPDATE {table} SET {values} WHERE id = {id}"),
    }
}

/// The row's before and after images.
fn set(row: &mut Value, column: &str, value: Value) -> [Value; 2] {
    let before = row.clone();
    row[column] = value;
    [before, row.clone()]
}
