use crate::support::{decisions, replay, understood};

#[test]
fn tables_read_the_same_however_they_are_laid_out() {
    for text in [
        "user,timestamp\na,1\nb,2\na,3.5\n",
        "a,1\nb,2\na,3.5\n",
        "a,1,\nb,2,a rare note\na,3.5,\n",
        "1,a\n2,b\n3.5,a\n",
        "a;1\nb;2\na;3,5\n",
        "a;1,000\nb;2,000\na;3,500\n",
        "user|ts\na|1\nb|2\na|3.5\n",
        "Timestamp\tPath\tUser ID\n1\t/\ta\n2\t/x,y\tb\n3.5\t\ta\n",
        "\"user\",\"time\"\r\n\"a\",\"1\"\r\n\"b\",\"2\"\r\n\"a\",\"3.5\"\r\n",
        "user, timestamp\n a , 1\n\"b\", \"2\"\na\u{a0}, 3.5\n",
        "sep=;\nTraffic, March;;\nExported;2026-03-14 09:30:00\n;;\nUSER;TIME;\na;1;\n;;\nb;2;\na;3,5;\n",
        "# user,timestamp\na,1\n\u{feff}b,2\na,3.5\n",
        "person,timestamp\na,1\nb,2\na,3.5\n",
        "ip,user,ts\n192.0.2.1,a,1\n192.0.2.1,b,2\n192.0.2.1,a,3.5\n",
        "user,note,ts\na,\"one\n\"\"two\"\"\",1\nb,5\" disk,2\na,,3.5\n",
        "user,time (ms)\na,1000\nb,2000\na,3500\n",
        "date,time,user\n1970-01-01,00:00:01,a\n1970-01-01,00:00:02,b\n1970-01-01,00:00:03.5,a\n",
        "user,ts,line\na,1,::1 - - [14/Mar/2026:09:30:00 +0000] x\nb,2,\na,3.5,\n",
    ] {
        assert_eq!(understood(&[], text), "a*2 b*1 @1000..3500", "{text}");
    }
}

#[test]
fn lines_above_the_header_are_not_dropped_in_silence() {
    let run = replay(&[], "a,1\nb,2\nuser,ts\nc,3\n");
    assert!(run.stderr.contains("a title of 2 lines"), "{}", run.stderr);
    assert_eq!(replay(&[], "\nuser,ts\n\nc,3\n").stderr, "");
}

#[test]
fn keys_are_text() {
    let table = b"7,1\n007,1\n7.0,1\nA,1\na,1\n\xe9,1\n\xe8,1\n7,1\n";
    assert_eq!(
        decisions(&["--limit", "1/s"], table),
        "allow ".repeat(7) + "deny"
    );
}

#[test]
fn only_a_field_named_as_an_address_loses_its_port() {
    let rows = "192.0.2.1:1,1\n192.0.2.1:2,1\n";
    assert_eq!(
        decisions(&["--limit", "1/s"], format!("client_ip,ts\n{rows}")),
        "allow deny"
    );
    assert_eq!(
        decisions(&["--limit", "1/s"], format!("user,ts\n{rows}")),
        "allow allow"
    );
}

#[test]
fn flags_name_columns_by_name_or_number() {
    let table = "Who,Plan,When,Tokens\na,free,1,2\nb,free,2,2\nc,paid,3,2\n";
    for flags in [
        ["--key", "plan", "--time", "when", "--cost", "tokens"],
        ["--key", "2", "--time", "3", "--cost", "4"],
    ] {
        assert_eq!(decisions(&flags, table), "allow deny allow");
    }
    assert_eq!(
        understood(&["--delimiter", " "], "a 1\na 2\n"),
        "a*2 @1000..2000"
    );
}

#[test]
fn an_ambiguous_table_names_the_flag_that_settles_it() {
    for (text, phrases) in [
        ("a,1,5\nb,2,5\n", &["--time", "2 (`1`), 3 (`5`)"][..]),
        ("1773480600,7\n1773480601,8\n", &["--time"]),
        ("user,status\na,200\n", &["--time", "status"]),
        ("timestamp,status\n1,200\n", &["--key", "status"]),
        ("who,path,timestamp\na,/,1\n", &["--key", "who, path"]),
        ("user,user,ts\na,b,1\n", &["--key", "1 (`a`), 2 (`b`)"]),
    ] {
        replay(&[], text).fails_with(phrases);
    }
    replay(&["--cost", "n"], "user,ts\na,1\n").fails_with(&["--cost", "user, ts"]);
}

#[test]
fn a_row_whose_cells_may_have_moved_is_skipped() {
    assert_eq!(
        understood(&[], "user,ts\na,1\nb,7,2\n"),
        "a*1 @1000..1000 -1"
    );
}

#[test]
fn a_stray_quote_does_not_swallow_rows() {
    for text in [
        "user,ts\na,1\n\"b,2\nc,3\n",
        "user,ts\na,1\n\"b,2\nc,3\n\"d\",4\n",
    ] {
        replay(&[], text).fails_with(&["line 3", "quote"]);
    }
}

#[test]
fn a_cost_is_a_whole_number() {
    let table = "user,ts,cost\na,1,2.0\nb,1,1.5\nc,1,-1\nd,1,\ne,1,4294967296\nf,1,\"1,000\"\n";
    assert_eq!(
        understood(&["--cost", "cost"], table),
        "a*1 f*1 @1000..1000 -4"
    );
    assert_eq!(decisions(&["--cost", "cost"], table), "allow deny");
}

#[test]
fn a_cost_column_that_is_not_used_is_pointed_out() {
    assert!(
        replay(&[], "user,ts,Cost\na,1,9\n")
            .stderr
            .contains("--cost 'Cost'")
    );
}
