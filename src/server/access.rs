//! Decides from a request's headers what its sender may do.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use super::refusal::Refusal;
use crate::config::{Access, Secret};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Reader,
    Admin,
}

/// Where a request came in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    /// The data directory's socket, which only its owner can open.
    Socket,
    Tcp {
        listener: IpAddr,
        peer: IpAddr,
    },
}

pub fn role(access: &Access, door: Door, headers: &HeaderMap) -> Result<Role, Refusal> {
    let Door::Tcp { listener, .. } = door else { return Ok(Role::Admin) };
    if is_from_another_site(headers) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other sites are refused"));
    }
    let offered = headers.get(header::AUTHORIZATION).map(|value| {
        let parts = value.to_str().ok().and_then(|value| value.split_once(' '));
        parts
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map_or("", |it| it.1.trim())
    });
    let is = |token: &Option<Secret>| {
        let pair = token.as_ref().zip(offered);
        pair.is_some_and(|(token, offered)| {
            token.reveal().as_bytes().ct_eq(offered.as_bytes()).into()
        })
    };
    let problem = match (is(&access.admin_token), is(&access.read_token)) {
        (true, _) => return Ok(Role::Admin),
        (_, true) => return Ok(Role::Reader),
        _ if offered.is_some() => "the token is not one of this service's",
        _ if listener.to_canonical().is_loopback() && is_local(headers) => return Ok(Role::Reader),
        _ => "row data needs a token",
    };
    let remedy = match (&access.read_token, &access.admin_token) {
        (None, None) => "the service has none yet; set `read_token` under [access] and restart it",
        _ => "use `read_token` or `admin_token`, from [access] in the service's configuration",
    };
    Err(Refusal::new(StatusCode::UNAUTHORIZED, format!("{problem}\nhint: {remedy}")))
}

/// A site whose name was pointed at 127.0.0.1 still sends that name, and a proxy's clients are
/// not on this machine.
fn is_local(headers: &HeaderMap) -> bool {
    let is_proxied = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"]
        .iter()
        .any(|name| headers.contains_key(*name));
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    !is_proxied
        && host.is_some_and(|host| {
            let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
            host.host().eq_ignore_ascii_case("localhost")
                || address.is_ok_and(|ip| ip.is_loopback())
        })
}

/// The page sends only GETs to its own origin, and on those a browser names no `Origin`.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    headers.contains_key(header::ORIGIN)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role_of(listener: &str, headers: &[(&'static str, &str)]) -> Result<Role, u16> {
        let (read_token, admin_token) = (Some("reading".into()), Some("running".into()));
        let door = Door::Tcp { listener: listener.parse().unwrap(), peer: [127, 0, 0, 1].into() };
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        role(&Access { read_token, admin_token, ..Access::default() }, door, &headers.collect())
            .map_err(|refusal| refusal.status.as_u16())
    }

    #[test]
    fn without_a_token_both_the_listener_and_the_host_must_be_loopback() {
        for host in ["localhost", "LOCALHOST:9464", "127.0.0.1:9464", "[::1]:9464"] {
            assert_eq!(role_of("127.0.0.1", &[("host", host)]), Ok(Role::Reader), "{host}");
            assert_eq!(role_of("0.0.0.0", &[("host", host)]), Err(401), "{host}");
        }
        for host in ["zipper.test", "localhost.test", "127.0.0.1.test:9464", "0.0.0.0", ""] {
            assert_eq!(role_of("127.0.0.1", &[("host", host)]), Err(401), "{host}");
        }
        assert_eq!(role_of("::1", &[]), Err(401));
        assert_eq!(role_of("::1", &[("host", "localhost"), ("x-forwarded-for", "::1")]), Err(401));
    }

    #[test]
    fn only_a_whole_token_counts() {
        let with = |value| role_of("127.0.0.1", &[("host", "localhost"), ("authorization", value)]);
        assert_eq!(with("Bearer reading"), Ok(Role::Reader));
        assert_eq!(with("bearer running"), Ok(Role::Admin));
        for wrong in ["Bearer runnin", "Bearer running2", "Bearer ", "Basic running", "running"] {
            assert_eq!(with(wrong), Err(401), "{wrong}");
        }
    }
}
