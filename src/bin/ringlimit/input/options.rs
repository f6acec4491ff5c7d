//! The flags that settle what a file leaves open.

use clap::{Args, ValueEnum};

use super::text::time::TimeStyle;

#[derive(Args, Default)]
pub struct Options {
    /// The field that names the user: a name, a path such as request.host, or a number from 1
    #[arg(short, long, value_name = "FIELD")]
    pub key: Option<String>,

    /// The field that holds the time
    #[arg(short, long, value_name = "FIELD")]
    pub time: Option<String>,

    /// The field that holds each request's cost [default: each costs 1]
    #[arg(short, long, value_name = "FIELD")]
    pub cost: Option<String>,

    #[command(flatten)]
    pub time_style: TimeStyle,

    /// The kind of file [default: told from its content]
    #[arg(long, value_name = "KIND")]
    pub format: Option<Kind>,

    /// What stands between the columns of a table; implies --format csv
    #[arg(long, value_name = "CHAR", value_parser = delimiter, conflicts_with = "format")]
    pub delimiter: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kind {
    /// Any server's or proxy's log in lines of text
    AccessLog,
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "jsonl")]
    Json,
    /// JSON whose requests are the items of lists inside objects
    Batches,
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("give one ASCII character other than a quote, or \"tab\""),
    }
}
