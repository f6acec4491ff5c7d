//! Which values are the same key.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ringlimit::Key;

use crate::support::*;

/// Each row is one key in all its spellings.
fn assert_keys(rows: &[&[&dyn Key]]) {
    let limiter = limiter(FIXED, "1/1h");
    for (row, spellings) in rows.iter().enumerate() {
        for (column, key) in spellings.iter().enumerate() {
            assert_eq!(limiter.allow(key, 0), column == 0, "{row}, {column}");
        }
    }
    assert_eq!(limiter.len(), rows.len());
}

#[test]
fn a_string_equals_its_bytes() {
    let shared: Arc<str> = "é".into();
    let owned = (String::from("é"), vec![0xc3_u8, 0xa9], Cow::from("é"));
    assert_keys(&[
        &[&"é", b"\xc3\xa9", &owned.0, &owned.1, &owned.2, &shared],
        &[&"", b""],
        &[&"\0"],
        &[b"\xff"],
    ]);
}

#[test]
fn integers_compare_by_value_across_widths() {
    assert_keys(&[
        &[&7_u8, &7_i16, &7_u32, &7_i64, &7_usize, &7_u128, &7_i128],
        &[&-1_i8, &-1_i64, &-1_i128],
        &[&u8::MAX],
        &[&u64::MAX],
        &[&u128::MAX],
        &[&i128::MIN],
        &[&(1_u128 << 127)],
    ]);
}

#[test]
fn text_integers_and_addresses_never_match_each_other() {
    let address = Ipv4Addr::new(0, 0, 0, 7);
    assert_keys(&[
        &[&7],
        &[&"7"],
        &[&[7_u8]],
        &[&7_u128.to_le_bytes()],
        &[&"0.0.0.7"],
        &[&address, &IpAddr::V4(address), &address.to_ipv6_mapped()],
        &[&Ipv6Addr::from_bits(7)],
        &[&0],
        &[&Ipv6Addr::UNSPECIFIED],
        &[&Ipv4Addr::UNSPECIFIED],
    ]);
}

#[test]
fn every_byte_and_the_length_of_a_key_count() {
    let limiter = limiter(FIXED, "1/1h");
    for is_new in [true, false] {
        for length in 0..=130 {
            assert_eq!(limiter.allow(vec![0; length], 0), is_new);
            for position in 0..length {
                let mut key = vec![0; length];
                key[position] = 1;
                assert_eq!(limiter.allow(key, 0), is_new, "{position} of {length}");
            }
        }
    }
}

#[test]
fn keys_of_every_length_can_be_refunded_overridden_reset_and_evicted() {
    for length in [0, 16, 17, 64, 65, 1 << 16] {
        let (limiter, key) = (limiter(LOG, "1/10s"), "k".repeat(length));
        let at = limiter.at(secs(0));
        assert_eq!(at.refund(at.reserve(&key, 1).unwrap(), 1), Ok(1));
        at.set_override(&key, policy(LOG, "3/10s")).unwrap();
        assert_eq!(passes(at, &key, 5), 3);
        assert!(limiter.reset(&key));
        assert_eq!(passes(at, &key, 5), 3);
        assert_eq!(limiter.at(secs(11)).sweep(), 1);
    }
}
