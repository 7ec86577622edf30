//! Reads a condition: comparisons, IN and NULL tests, joined by AND and OR.

use sqlparser::tokenizer::Token;

use crate::decode::ddl::{Literal, Tokens, tokenize};

const DEEPEST: usize = 32;

/// `C` is a column, and `V` a constant.
#[derive(Clone, Debug)]
pub enum Tree<C, V> {
    Any(Vec<Tree<C, V>>),
    All(Vec<Tree<C, V>>),
    IsNull(C, bool),
    /// Whether it holds if the column is less, equal or greater.
    Compare(C, [bool; 3], V),
}

#[derive(Clone, Debug)]
pub struct Constant {
    pub text: String,
    pub is_number: bool,
}

pub type Parsed = Tree<String, Constant>;

pub fn parse(text: &str) -> Result<Parsed, String> {
    let tokens = tokenize(text);
    if Tokens(&tokens).is_cut_short() {
        return Err("a quote is not closed, or it is longer than 512 KiB".into());
    }
    whole(Tokens(&tokens), DEEPEST)
}

fn whole(mut tokens: Tokens, depth: usize) -> Result<Parsed, String> {
    let (mut any, mut all) = (Vec::new(), Vec::new());
    loop {
        all.push(term(&mut tokens, depth)?);
        if tokens.eat("and") {
            continue;
        }
        any.push(Tree::All(std::mem::take(&mut all)));
        if tokens.is_empty() {
            return Ok(Tree::Any(any));
        }
        if !tokens.eat("or") {
            return Err(expected("AND or OR", tokens));
        }
    }
}

fn term(tokens: &mut Tokens, depth: usize) -> Result<Parsed, String> {
    if tokens.0.first() == Some(&Token::LParen) {
        let inside = tokens.group().ok_or("a bracket is not closed")?;
        return whole(inside, depth.checked_sub(1).ok_or("its brackets are nested too deeply")?);
    }
    let start = *tokens;
    let column = tokens.name().ok_or_else(|| expected("a column", start))?;
    for (phrase, is_null) in [("is null", true), ("is not null", false)] {
        if tokens.eat(phrase) {
            return Ok(Tree::IsNull(column, is_null));
        }
    }
    for (phrase, is_in) in [("in", true), ("not in", false)] {
        if tokens.eat(phrase) {
            let list = tokens.group().ok_or_else(|| expected("a list in brackets", *tokens))?;
            let items = list.list().map(|mut item| match constant(&mut item)? {
                _ if !item.is_empty() => Err(expected("a comma", item)),
                value => Ok(Tree::Compare(column.clone(), [!is_in, is_in, !is_in], value)),
            });
            return items.collect::<Result<_, _>>().map(if is_in { Tree::Any } else { Tree::All });
        }
    }
    let start = *tokens;
    let holds = match tokens.take() {
        Some(Token::Eq | Token::DoubleEq) => [false, true, false],
        Some(Token::Neq) => [true, false, true],
        Some(Token::Lt) => [true, false, false],
        Some(Token::LtEq) => [true, true, false],
        Some(Token::Gt) => [false, false, true],
        Some(Token::GtEq) => [false, true, true],
        _ => {
            return Err(expected(
                &format!("=, <>, <, <=, >, >=, IN or IS NULL after {column}"),
                start,
            ));
        }
    };
    Ok(Tree::Compare(column, holds, constant(tokens)?))
}

fn constant(tokens: &mut Tokens) -> Result<Constant, String> {
    let start = *tokens;
    match Literal::parse(tokens) {
        Some(Literal::Text(text)) => Ok(Constant { text, is_number: false }),
        Some(Literal::Number(text)) => Ok(Constant { text, is_number: true }),
        Some(Literal::Bits(bytes)) => {
            Ok(Constant { text: format!("0x{}", hex::encode(bytes)), is_number: false })
        }
        Some(Literal::Null) => Err("nothing equals NULL: write IS NULL or IS NOT NULL".into()),
        None => Err(expected("a number, or text in single quotes", start)),
    }
}

fn expected(what: &str, found: Tokens) -> String {
    match found.0.first() {
        Some(token) => format!("expected {what}, but found {token}"),
        None => format!("expected {what} at the end"),
    }
}
