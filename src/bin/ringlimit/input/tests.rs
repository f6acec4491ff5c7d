//! Properties of the parsers written here, and a seeded mutation fuzz of the whole reader.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ringlimit::http::{Gate, replay::Clients};
use serde_json::{Value, json};

use super::Options;
use super::bytes::{rows, values};
use super::format::table;
use super::reader::Reader;
use super::text::number::{Comma, Decimal};
use crate::progress::Progress;
use crate::replay::Reading;
use crate::traffic::Traffic;

#[path = "../../../../tests/cli/samples.rs"]
mod samples;

const ONE_BLOCK: usize = 1 << 16;

/// Each request's key, time and cost.
type Requests = Vec<(Vec<u8>, u64, u32)>;

/// The requests in input order and the notes, or the error.
fn read(
    text: &[u8],
    options: &Options,
    block_bytes: usize,
) -> Result<(Requests, Vec<String>), String> {
    let progress = Progress::new();
    let clients = Clients::new(Gate::builder().ipv6_prefix(128)).unwrap();
    let mut reading = Reading {
        traffic: Traffic::new(),
        clients,
    };
    let mut reader = Reader::new(options, &mut reading, &progress, block_bytes..=block_bytes);
    let source = reader.read(text).map_err(|problem| problem.to_string())?;
    let mut partitions = Vec::new();
    for partition in reading.traffic.partitions() {
        let (mut requests, mut user) = (vec![Default::default(); partition.requests()], 0);
        partition.for_each_history(|history| {
            for (request, &position) in history.iter().zip(history.positions()) {
                requests[position as usize] =
                    (partition.key(user).to_vec(), request.millis, request.cost);
            }
            user += 1;
        });
        partitions.push(requests);
    }
    let in_order = (reading.traffic.input_order())
        .map(|(partition, position)| std::mem::take(&mut partitions[partition][position]));
    Ok((in_order.collect(), source.notes().collect()))
}

fn rows(text: &[u8]) -> Vec<csv::ByteRecord> {
    let reader = table::reader(text, b',');
    reader.into_byte_records().map(Result::unwrap).collect()
}

fn json_value() -> impl Strategy<Value = Value> {
    let text = r#"[\[\]{}",\\ \na]{0,6}"#;
    let leaf = prop_oneof![
        any::<u16>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// An array that starts with an object stands for its elements.
fn records_among(items: &[Value]) -> Vec<Value> {
    let records = |item: &Value| match item.as_array() {
        Some(inner) if item[0].is_object() => records_among(inner),
        _ => vec![item.clone()],
    };
    items.iter().flat_map(records).collect()
}

fn with_cost(name: &str) -> Options {
    Options {
        cost: Some(name.to_owned()),
        ..Options::default()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_number_is_the_same_in_every_spelling(
        whole in prop_oneof![1_000_000..100_000_000_000_u64, 1_000_000..10_u64.pow(19)],
        billionths in 0..1_000_000_000_u32,
        shift in 0..7_usize,
    ) {
        let (digits, fraction) = (whole.to_string(), format!("{billionths:09}"));
        let grouped = indicatif::HumanCount(whole).to_string();
        let (high, low) = digits.split_at(digits.len() - shift);
        for text in [
            format!("{digits}.{fraction}"),
            format!("{digits}.{fraction}999"),
            format!("{digits},{fraction}"),
            format!("{grouped}.{fraction}"),
            format!("{},{fraction}", grouped.replace(',', ".")),
            format!("{},{fraction}", grouped.replace(',', "\u{a0}")),
            format!("{high}.{low}{fraction}e{shift}"),
            format!("{digits}{fraction}E-9"),
        ] {
            let number = Decimal::read(text.as_bytes(), Comma::Thousands);
            prop_assert_eq!(number, Some(Decimal { whole, billionths }), "{}", text);
        }
    }

    #[test]
    fn what_reads_as_a_number_agrees_with_a_float(text in "[0-9]{0,21}[.eE+-]{0,2}[0-9]{0,3}") {
        if let Some(number) = Decimal::read(text.as_bytes(), Comma::Thousands) {
            let float: f64 = text.parse().unwrap();
            let exact = number.whole as f64 + f64::from(number.billionths) / 1e9;
            prop_assert!((exact - float).abs() <= 1e-9 + float * 1e-12);
        }
    }

    #[test]
    fn one_wrong_byte_spoils_a_number(digits in "[0-9]{12}", at in 0..12_usize) {
        let mut text = digits.into_bytes();
        for byte in 0..=u8::MAX {
            text[at] = byte;
            let is_number = byte.is_ascii_digit() || (byte == b'.' && at != 0);
            prop_assert_eq!(Decimal::plain(&text).is_some(), is_number);
        }
    }

    #[test]
    fn a_table_is_cut_only_between_rows(text in "[a,\"\n]{0,30}", seen in 0..30_usize) {
        let text = text.as_bytes();
        let (end, _) = rows::whole_rows(&text[..seen.min(text.len())], b',');
        prop_assert_eq!([rows(&text[..end]), rows(&text[end..])].concat(), rows(text));
    }

    #[test]
    fn any_cells_survive_a_table(
        cells in prop::collection::vec(("k[a,;\"\n\té ]{0,20}z", 0..1_000_000_u64, any::<u32>()), 1..12),
        delimiter in prop::sample::select(&b",;\t"[..]),
        block_bytes in 8..64_usize,
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["cost", "user", "timestamp"]).unwrap();
        for (key, seconds, cost) in &cells {
            writer.serialize((cost, key, seconds)).unwrap();
        }
        let expected = cells.into_iter().map(|(key, seconds, cost)| (key.into(), seconds * 1_000, cost));
        let found = read(&writer.into_inner().unwrap(), &with_cost("cost"), block_bytes);
        prop_assert_eq!(found, Ok((expected.collect(), vec![])));
    }

    #[test]
    fn an_array_is_cut_only_between_its_elements(
        items in prop::collection::vec(json_value(), 0..5),
        seen in any::<prop::sample::Index>(),
    ) {
        let array = serde_json::to_vec_pretty(&items).unwrap();
        let contents = &array[1..];
        let halves = contents.split_at(values::whole_values(&contents[..seen.index(contents.len())]));
        let found: Vec<Value> = (values::values(halves.0).chain(values::values(halves.1)))
            .map(|(_, value)| serde_json::from_slice(value).unwrap())
            .collect();
        prop_assert_eq!(found, records_among(&items));
    }

    #[test]
    fn any_key_survives_json(key in "k.{0,20}", noise in json_value(), seconds in any::<u32>()) {
        let line = json!({"a": noise, "user": key, "ts": seconds}).to_string();
        let expected = vec![(key.into(), u64::from(seconds) * 1_000, 1)];
        prop_assert_eq!(read(line.as_bytes(), &Options::default(), ONE_BLOCK), Ok((expected, vec![])));
    }

    #[test]
    fn no_text_in_a_log_line_moves_its_fields(
        client in any::<std::net::IpAddr>(),
        user in "[a-z][a-z \\[\\]]{0,8}",
        request in "[ -~]{0,20}",
        agent in "k[ -~]{0,20}",
        (seconds, minutes_east) in (100_000..4_000_000_000_i64, -720..840_i32),
        bytes in any::<u32>(),
    ) {
        let zone = jiff::tz::Offset::from_seconds(minutes_east * 60).unwrap().to_time_zone();
        let date = jiff::Timestamp::from_second(seconds).unwrap().to_zoned_datetime(zone);
        let date = date.strftime("%d/%b/%Y:%T %z");
        let [request, agent] = [request, agent].map(|text| text.replace('\\', r"\\").replace('"', "\\\""));
        let line = format!(r#"{client} - {user} [{date}] "{request}" 200 {bytes} "-" "{agent}""#);
        for (field, key) in [("client", &*client.to_canonical().to_string()), ("user", user.trim()), ("agent", &agent)] {
            let options = Options { key: Some(field.to_owned()), ..with_cost("bytes") };
            let expected = vec![(key.into(), seconds as u64 * 1_000, bytes)];
            prop_assert_eq!(read(line.as_bytes(), &options, ONE_BLOCK), Ok((expected, vec![])));
        }
    }
}

const SEEDS: [(&str, Option<&str>); 11] = [
    (
        "[{\"user\":\"a\",\"ts\":1}]\n[\n {\"user\":\"b\",\"ts\":2}]",
        None,
    ),
    (
        "{\"r\":[{\"user\":\"a\\\"\",\"ts\":1},\n{\"user\":2,\"ts\":2}],\"n\":[1]}\n{\"r\":[]}",
        None,
    ),
    (
        "2026-03-14T09:30:00Z heroku[router]: at=info method=GET path=\"/\" host=a fwd=\"::1\" bytes=5\n",
        Some("bytes"),
    ),
    (
        "192.0.2.1 - al [14/Mar/2026:09:30:00 +0100] \"GET /?a HTTP/1.1\" 200 5 \"-\" \"x\\\"\"\n\
         h:80 ::1 - - [2026-03-14T09:30:01Z] \"\" 400 -\n",
        Some("bytes"),
    ),
    (
        "Title\nuser,timestamp,n\n\"a\n\"\"b\",1.5,2\r\nc, 2e1 ,3\n,,\n",
        Some("n"),
    ),
    (
        "a;1.773.480.600,25\nb;1773480601\nc;14.03.2026 09:30:00\n",
        None,
    ),
    ("Date\tTime\tIP\n2026-03-14\t09:30:00\t192.0.2.1:80\n", None),
    ("1,2,3\n4,5,6\n", Some("3")),
    ("[[\"a\", 1],\n [7, 2.5], [\"\\u00e9\", \"3\"]]", None),
    (
        "{\"ts\":1.5,\"request\":{\"client_ip\":\"::1\",\"h\":[\"1\"]}}\n{\"ts\":2}\n",
        Some("request.h"),
    ),
    (
        "{\n \"user\": \"a\",\n \"time\": \"Sat, 14 Mar 2026 09:30:00 GMT\"\n}\n{\"user\":1,\"time\":2}",
        None,
    ),
];

#[test]
fn a_last_line_that_is_cut_anywhere_is_read_right_or_skipped() {
    let wrappers = samples::WRAPPERS.map(|(_, wrap)| wrap);
    for ((_, log), wrap) in samples::LOGS
        .into_iter()
        .zip(wrappers.into_iter().rev().cycle())
    {
        for text in [log.to_owned(), samples::wrapped(log, wrap)] {
            let (whole, _) = read(text.as_bytes(), &Options::default(), ONE_BLOCK).unwrap();
            for end in text.trim_end().rfind('\n').unwrap() + 2..text.len() {
                let cut = &text[..end];
                let (found, notes) =
                    read(cut.as_bytes(), &Options::default(), ONE_BLOCK).expect(cut);
                assert!(found == whole || found == whole[..1], "{cut}\n{found:?}");
                // A wrapper's prefix alone is a blank line.
                assert!(found == whole || notes.len() == 1 || text != log, "{cut}");
            }
        }
    }
}

fn mutate(text: &mut Vec<u8>, random: &mut fastrand::Rng) {
    const ALPHABET: &[u8] = b"\"\\,;\t\n\r []{}:.-+/0019eE\0\xc3\xff";
    let start = random.usize(..=text.len());
    let range = start..random.usize(start..=text.len().min(start + 12));
    let replacement = match random.u8(..4) {
        0 => Vec::new(),
        1 => text[range.clone()].repeat(random.usize(2..5)),
        2 => random.choice(SEEDS).unwrap().0.as_bytes()[..random.usize(..12)].to_vec(),
        _ => return text.insert(start, *random.choice(ALPHABET).unwrap()),
    };
    text.splice(range, replacement);
}

/// `RINGLIMIT_FUZZ_ROUNDS` makes it run longer.
#[test]
fn damaged_files_never_panic_and_read_alike_wherever_they_are_cut() {
    let rounds = std::env::var("RINGLIMIT_FUZZ_ROUNDS").map_or(1_000, |text| text.parse().unwrap());
    let mut readable = 0;
    for round in 0..rounds {
        let mut random = fastrand::Rng::with_seed(round);
        let (seed, cost) = match random.bool() {
            true => random.choice(SEEDS).unwrap(),
            false => (random.choice(samples::LOGS).unwrap().1, None),
        };
        let wrapper = samples::WRAPPERS.get(random.usize(..2 * samples::WRAPPERS.len()));
        let mut text = wrapper
            .map_or(seed.to_owned(), |(_, wrap)| samples::wrapped(seed, *wrap))
            .into_bytes();
        for _ in 0..random.u8(1..6) {
            mutate(&mut text, &mut random);
        }
        let options = cost.map_or_else(Options::default, with_cost);
        let whole = read(&text, &options, ONE_BLOCK);
        let in_pieces = read(&text, &options, random.usize(4..40));
        assert_eq!(whole, in_pieces, "round {round}: {}", text.escape_ascii());
        readable += u64::from(whole.is_ok());
    }
    assert!(
        readable > rounds / 4,
        "only {readable} got past the first checks"
    );
}
