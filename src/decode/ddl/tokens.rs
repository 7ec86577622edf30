//! A cursor over `sqlparser`'s MySQL tokens.
//!
//! Its parser refuses a whole statement over one unknown option, and recurses into expressions.
//! Here a bracketed group is skipped unread, so that neither can cost a table its schema change.

use sqlparser::dialect::MySqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// Tokens take about a hundred times the space of their text.
const MAX_BYTES: usize = 512 << 10;

/// The tokens without comments. `Token::EOF` ends them if the rest could not be read.
pub fn tokenize(sql: &str) -> Vec<Token> {
    let head = &sql[..sql.floor_char_boundary(MAX_BYTES)];
    let mut spanned = Vec::new();
    // Its own unescaping knows `\a` and `\f`, which MySQL does not.
    let outcome = Tokenizer::new(&MySqlDialect {}, head)
        .with_unescape(false)
        .tokenize_with_location_into_buf(&mut spanned);
    let cut_short = outcome.is_err() || head.len() < sql.len();
    let tokens = spanned.into_iter().map(|spanned| spanned.token);
    tokens
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .chain(cut_short.then_some(Token::EOF))
        .collect()
}

/// The tokens not read yet.
#[derive(Clone, Copy)]
pub struct Tokens<'a>(pub &'a [Token]);

impl<'a> Tokens<'a> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn is_cut_short(self) -> bool {
        self.0.last() == Some(&Token::EOF)
    }

    pub fn take(&mut self) -> Option<&'a Token> {
        self.0.split_off_first()
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.0.first() == Some(token) && self.take().is_some()
    }

    /// Takes an unquoted word.
    pub fn word(&mut self) -> Option<&'a str> {
        match self.0.first()? {
            Token::Word(word) if word.quote_style.is_none() => self.take().map(|_| &*word.value),
            _ => None,
        }
    }

    /// Takes all the words of `phrase`, or none.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut rest = *self;
        let found = phrase
            .split(' ')
            .all(|wanted| rest.word().is_some_and(|word| word.eq_ignore_ascii_case(wanted)));
        if found {
            *self = rest;
        }
        found
    }

    /// Takes the first of the phrases, separated by `|`, that comes next.
    pub fn eat_any(&mut self, phrases: &str) -> bool {
        phrases.split('|').any(|phrase| self.eat(phrase))
    }

    pub fn starts_with(mut self, phrases: &str) -> bool {
        self.eat_any(phrases)
    }

    /// Takes an identifier. Double quotes make one under `ANSI_QUOTES`.
    pub fn name(&mut self) -> Option<String> {
        match self.take()? {
            Token::Word(word) if word.quote_style.is_some() => Some(word.value.replace("``", "`")),
            Token::Word(word) => Some(word.value.clone()),
            Token::DoubleQuotedString(text) => Some(text.replace("\"\"", "\"")),
            _ => None,
        }
    }

    /// Takes a column's name, which may have its table's before it.
    pub fn column(&mut self) -> Option<String> {
        let mut name = self.name()?;
        while self.eat_token(&Token::Period) {
            name = self.name()?;
        }
        Some(name)
    }

    /// The name that each part of a list starts with.
    pub fn names(self) -> Option<Vec<String>> {
        self.list().map(|mut part| part.name()).collect()
    }

    /// Takes a quoted string.
    pub fn string(&mut self) -> Option<String> {
        let text = match self.0.first()? {
            Token::SingleQuotedString(text) | Token::NationalStringLiteral(text) => {
                unescape(text, '\'')
            }
            Token::DoubleQuotedString(text) => unescape(text, '"'),
            _ => return None,
        };
        self.take().map(|_| text)
    }

    /// Takes a bracketed group, and gives what is inside it.
    pub fn group(&mut self) -> Option<Tokens<'a>> {
        if self.0.first() != Some(&Token::LParen) {
            return None;
        }
        let end = depths(self.0).position(|depth| depth == 0)?;
        let inside = Tokens(&self.0[1..end]);
        self.0 = &self.0[end + 1..];
        Some(inside)
    }

    /// Takes one token or one group. A group that never closes takes everything.
    pub fn skip(&mut self) {
        if self.group().is_none() && self.take() == Some(&Token::LParen) {
            self.0 = &[];
        }
    }

    /// Takes everything up to and including one of the phrases, outside brackets.
    pub fn skip_past(&mut self, phrases: &str) -> bool {
        while !self.is_empty() {
            if self.eat_any(phrases) {
                return true;
            }
            self.skip();
        }
        false
    }

    /// The parts between the commas that are outside brackets.
    pub fn list(self) -> impl Iterator<Item = Tokens<'a>> {
        let mut depths = depths(self.0);
        self.0.split(move |token| depths.next() == Some(0) && *token == Token::Comma).map(Tokens)
    }
}

/// How many brackets are open after each token.
fn depths(tokens: &[Token]) -> impl Iterator<Item = isize> {
    tokens.iter().scan(0, |depth, token| {
        *depth += isize::from(*token == Token::LParen) - isize::from(*token == Token::RParen);
        Some(*depth)
    })
}

fn unescape(quoted: &str, quote: char) -> String {
    let mut text = String::with_capacity(quoted.len());
    let mut chars = quoted.chars();
    while let Some(char) = chars.next() {
        if char != '\\' && char != quote {
            text.push(char);
            continue;
        }
        match chars.next() {
            Some('0') => text.push('\0'),
            Some('b') => text.push('\u{8}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('Z') => text.push('\u{1a}'),
            Some(wildcard @ ('%' | '_')) => text.extend(['\\', wildcard]),
            other => text.extend(other),
        }
    }
    text
}
