use rand::prelude::*;

use super::*;
use crate::samples;

/// What MySQL 8.4 answers for `HEX(WEIGHT_STRING(text))`.
#[test]
fn weights_are_mysqls() {
    let cases = [
        ("utf8mb4_0900_ai_ci", "aZ ßé中한😀", "1C471F2102091E711E711CAAFB40CE2D3C073C733CD415FB"),
        (
            "utf8mb4_0900_as_ci",
            "aZ ßé中한😀",
            "1C471F2102091E711E711CAAFB40CE2D3C073C733CD415FB00000020002000200020011000200020002400200020002000200020",
        ),
        (
            "utf8mb4_0900_as_cs",
            "aZ ßé中한😀",
            "1C471F2102091E711E711CAAFB40CE2D3C073C733CD415FB0000002000200020002001100020002000240020002000200020002000000002000800020004000400040002000200020002000200020002",
        ),
        ("utf8mb4_0900_bin", "aZ ßé中한😀", "615A20C39FC3A9E4B8ADED959CF09F9880"),
        ("utf8mb4_bin", "aZ ßé中한😀", "00006100005A0000200000DF0000E9004E2D00D55C01F600"),
        ("utf8mb4_general_ci", "aZ ßé中한😀", "0041005A0020005300454E2DD55CFFFD"),
        ("utf8mb4_unicode_ci", "aZ ßé中한😀", "0E33106A02090FEA0FEA0E8BFB40CE2DFBC1D55CFFFD"),
        (
            "utf8mb4_unicode_520_ci",
            "aZ ßé中한😀",
            "120F14AD020A14101410126BFB40CE2DFBC1D55CFBC3F600",
        ),
        ("utf8mb3_general_ci", "aZ ßé中", "0041005A0020005300454E2D"),
        ("utf8mb3_bin", "aZ ßé中", "0061005A002000DF00E94E2D"),
        ("latin1_swedish_ci", "aZ ßéÅ€", "415A20DF455B80"),
        ("latin1_general_ci", "aZ ßéÅ€", "41AF20975F4DC0"),
        ("latin1_bin", "aZ ßéÅ€", "615A20DFE9C580"),
        ("ascii_general_ci", "aZ _", "415A205F"),
    ];
    for (name, text, expected) in cases {
        let weights = Collation::from_name(name).unwrap().weight_string(text.as_bytes());
        assert_eq!(hex::encode_upper(weights), expected, "{name}");
    }
}

/// Stored keys depend on every weight, not only on those above.
#[test]
fn weight_files_are_frozen() {
    let files: [&[u8]; 8] = [
        include_bytes!("weights/general.bin"),
        include_bytes!("weights/latin1_general.bin"),
        include_bytes!("weights/latin1_swedish.bin"),
        include_bytes!("weights/uca400.bin"),
        include_bytes!("weights/uca520.bin"),
        include_bytes!("weights/uca900_primary.bin"),
        include_bytes!("weights/uca900_secondary.bin"),
        include_bytes!("weights/uca900_tertiary.bin"),
    ];
    assert_eq!(crc32fast::hash(&files.concat()), 0xd412_e722);
}

#[test]
fn only_older_collations_pad_spaces() {
    assert!(Collation::DEFAULT.compare(b"a", b"a ").is_lt());
    for padding in [Collation::Utf8mb4GeneralCi, Collation::Utf8mb4Bin, Collation::Latin1SwedishCi]
    {
        assert!(padding.compare(b"a", b"a  ").is_eq());
        assert!(padding.compare(b"a\t", b"a").is_lt());
    }
}

fn random_text(alphabet: &str, rng: &mut impl Rng) -> String {
    (0..rng.random_range(0..5)).filter_map(|_| alphabet.chars().choose(rng)).collect()
}

#[test]
fn sort_keys_compare_as_their_strings() {
    let mut rng = samples::rng(3);
    for collation in Collation::ALL {
        for _ in 0..1500 {
            let [left, right] = [(); 2].map(|()| random_text("aaA  \t\0\u{1}áßs中😀", &mut rng));
            let [left_key, right_key] = [&left, &right].map(|text| {
                let mut key = Vec::new();
                collation.sort_key(text.as_bytes(), &mut key);
                key
            });
            assert_eq!(
                left_key.cmp(&right_key),
                collation.compare(left.as_bytes(), right.as_bytes()),
                "{collation}: {left:?} and {right:?}"
            );
        }
    }
}

/// Keys are stored, so the short way for ASCII must write the very same bytes.
#[test]
fn ascii_has_the_key_of_its_weights() {
    for byte in 0..0x80 {
        let (text, mut key, mut expected) = ([b'a', byte, b'7'], vec![1], vec![1]);
        Collation::DEFAULT.sort_key(&text, &mut key);
        UCA900_PRIMARY.weights(&text).for_each(|weight| write_weight(weight, &mut expected));
        assert_eq!(key, expected, "{byte:#x}");
        assert!(write_pairs(&UCA900_PRIMARY, &text, &mut key) || byte.is_ascii_control());
    }
}

fn like_by_definition(text: &[char], pattern: &[char], collation: Collation) -> bool {
    match (pattern.split_first(), text.split_first()) {
        (None, _) => text.is_empty(),
        (Some(('%', rest)), _) => {
            (0..=text.len()).any(|skipped| like_by_definition(&text[skipped..], rest, collation))
        }
        (Some((wanted, pattern)), Some((found, text))) => {
            (*wanted == '_' || collation.points_match(*wanted as u32, *found as u32))
                && like_by_definition(text, pattern, collation)
        }
        (Some(_), None) => false,
    }
}

#[test]
fn like_agrees_with_its_definition() {
    let mut rng = samples::rng(4);
    for collation in [
        Collation::DEFAULT,
        Collation::Utf8mb4AsCs,
        Collation::Utf8mb4Bin,
        Collation::Utf8mb4GeneralCi,
    ] {
        for _ in 0..4000 {
            let (text, pattern) =
                (random_text("aaAbá", &mut rng), random_text("aaAbá%%%_", &mut rng));
            let [text_chars, pattern_chars] =
                [&text, &pattern].map(|text| text.chars().collect::<Vec<_>>());
            let expected = like_by_definition(&text_chars, &pattern_chars, collation);
            assert_eq!(
                collation.like(text.as_bytes(), pattern.as_bytes()),
                expected,
                "{collation}: {text:?} LIKE {pattern:?}"
            );
        }
    }
    assert!(Collation::DEFAULT.like("É%".as_bytes(), br"e\%"));
    assert!(!Collation::DEFAULT.like(b"ex", br"e\%"));
}
