//! The wildcards of hosts and of databases in grants: `%`, `_`, and `\` before either.

use std::net::{IpAddr, Ipv4Addr};

/// The name of every loopback address. No other name is ever looked up.
pub const LOCALHOST: &str = "localhost";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    Char(char),
    One,
    Many,
}

fn tokens(pattern: &str) -> Vec<Token> {
    let mut chars = pattern.chars();
    let next = || {
        Some(match chars.next()? {
            '%' => Token::Many,
            '_' => Token::One,
            '\\' => Token::Char(chars.next().unwrap_or('\\')),
            other => Token::Char(other),
        })
    };
    std::iter::from_fn(next).collect()
}

pub fn matches(pattern: &str, name: &str) -> bool {
    if !pattern.contains(['%', '_', '\\']) {
        return pattern == name;
    }
    includes(&tokens(pattern), &name.chars().map(Token::Char).collect::<Vec<_>>())
}

/// Whether `pattern` matches every name that `other` does.
pub fn covers(pattern: &str, other: &str) -> bool {
    includes(&tokens(pattern), &tokens(other))
}

fn includes(pattern: &[Token], subject: &[Token]) -> bool {
    // Whether the pattern so far matches each prefix of the subject.
    let mut matched = vec![false; subject.len() + 1];
    matched[0] = true;
    for &token in pattern {
        if token == Token::Many {
            let shortest = matched.iter().position(|&is| is).unwrap_or(matched.len());
            matched[shortest..].fill(true);
            continue;
        }
        for (at, &found) in subject.iter().enumerate().rev() {
            let fits = token == found || (token == Token::One && found != Token::Many);
            matched[at + 1] = matched[at] && fits;
        }
        matched[0] = false;
    }
    matched[subject.len()]
}

/// Of two patterns that match, the one with the greater rank applies.
pub fn rank(pattern: &str) -> usize {
    let wildcard = tokens(pattern).iter().position(|token| !matches!(token, Token::Char(_)));
    wildcard.map_or(usize::MAX, |at| at + usize::from(pattern != "%"))
}

/// The rank of an account's host for a client at `peer`, if it admits that client.
pub fn host_rank(host: &str, peer: IpAddr) -> Option<usize> {
    if let Some((address, mask)) = subnet(host) {
        let is_inside = matches!(peer, IpAddr::V4(peer) if peer.to_bits() & mask == address);
        return is_inside.then_some(usize::MAX - 2 - mask.count_zeros() as usize);
    }
    if peer.is_loopback() && matches(host, LOCALHOST) {
        return Some(rank(host).min(usize::MAX - 1));
    }
    matches(host, &peer.to_string()).then(|| rank(host))
}

/// `10.0.0.0/8` or `10.0.0.0/255.0.0.0`.
fn subnet(host: &str) -> Option<(u32, u32)> {
    let (address, mask) = host.split_once('/')?;
    let mask = match mask.parse::<u32>() {
        Ok(bits) => u32::MAX.checked_shl(32u32.checked_sub(bits)?).unwrap_or(0),
        Err(_) => mask.parse::<Ipv4Addr>().ok()?.to_bits(),
    };
    Some((address.parse::<Ipv4Addr>().ok()?.to_bits(), mask))
}

/// Whether no client could match the host, because it is a name that would need looking up.
pub fn needs_lookup(host: &str) -> bool {
    let is_numeric = host.contains(':') || !host.contains(|c: char| c.is_alphabetic());
    !is_numeric && !matches(host, LOCALHOST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_and_can_be_escaped() {
        for (pattern, name) in [("a_c", "abc"), (r"a\_c", "a_c"), ("a%", "a"), ("%b%d", "abcbd")] {
            assert!(matches(pattern, name), "{pattern} {name}");
        }
        for (pattern, name) in [("a_c", "ac"), (r"a\_c", "abc"), ("a%", "ba"), ("abc", "ABC")] {
            assert!(!matches(pattern, name), "{pattern} {name}");
        }
    }

    #[test]
    fn a_pattern_covers_only_narrower_ones() {
        assert!(covers("a%", "a_c") && covers("a_c", r"a\_c") && covers("a_c", "a_c"));
        assert!(!covers("a_c", "a%c") && !covers(r"a\_c", "a_c") && !covers("a%", "%"));
    }

    #[test]
    fn the_narrowest_host_ranks_first() {
        let ranks = |peer: &str, hosts: &[&str]| -> Vec<_> {
            hosts.iter().map(|host| host_rank(host, peer.parse().unwrap())).collect()
        };
        let remote =
            ["10.1.2.3", "10.1.2.0/24", "10.0.0.0/255.0.0.0", "10.1.%", "10.%", "%.3", "%"];
        for ranks in
            [ranks("10.1.2.3", &remote), ranks("127.0.0.1", &["127.0.0.1", LOCALHOST, "%"])]
        {
            assert!(ranks.is_sorted_by(|a, b| a > b && b.is_some()), "{ranks:?}");
        }
        let others = [LOCALHOST, "10.1.2.30", "10.1.3.0/24", "10.1.2.0/33", "11.%"];
        assert_eq!(ranks("10.1.2.3", &others), [None; 5]);
        assert!(ranks("::1", &[LOCALHOST])[0].is_some());
    }
}
