//! Generated logs: the same requests in each format.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use jiff::Timestamp;

const REQUESTS_PER_SECOND: u64 = 200;
const START_SECONDS: u64 = 1_773_446_400;
const AGENT: &str = "Mozilla/5.0 (X11; Linux x86_64)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Access,
    /// An access log in which every client has an IPv6 address.
    Ipv6,
    Syslog,
    Compose,
    Kubernetes,
    Docker,
    Haproxy,
    Envoy,
    Alb,
    S3,
    Iis,
    Cloudfront,
    Cloudflare,
    /// Cloudflare's records, all in one JSON batch.
    Batch,
}

struct Request {
    user: u32,
    time: Timestamp,
    item: u32,
    bytes: u32,
}

impl Format {
    /// All but the two that Python reads too.
    pub const OTHERS: [Self; 13] = [
        Self::Ipv6,
        Self::Syslog,
        Self::Compose,
        Self::Kubernetes,
        Self::Docker,
        Self::Haproxy,
        Self::Envoy,
        Self::Alb,
        Self::S3,
        Self::Iis,
        Self::Cloudfront,
        Self::Cloudflare,
        Self::Batch,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// A few users are far busier than the rest, and one line in 100 is up to 5 s late.
    pub fn generate(self, path: &Path, lines: u64, users: u64) -> io::Result<()> {
        let mut random = fastrand::Rng::with_seed(7);
        let mut file = BufWriter::new(File::create(path)?);
        file.write_all(self.header().as_bytes())?;
        for line in 0..lines {
            let user = (random.f64().powi(3) * users as f64) as u32;
            let delay = u64::from(random.u8(..100) == 0) * random.u64(1..=5);
            let seconds = START_SECONDS + line / REQUESTS_PER_SECOND - delay;
            let request = Request {
                user,
                time: Timestamp::from_second(seconds as i64).map_err(io::Error::other)?,
                item: random.u32(..100_000),
                bytes: random.u32(200..20_000),
            };
            writeln!(file, "{}", self.line(&request))?;
        }
        if self == Self::Batch {
            file.write_all(b"null]}")?;
        }
        // So that writing back does not compete with the runs.
        file.into_inner()?.sync_all()
    }

    fn header(self) -> &'static str {
        match self {
            Self::Batch => "{\"records\": [\n",
            Self::Csv => "user,timestamp\n",
            Self::Iis => {
                "#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken\n"
            }
            Self::Cloudfront => {
                "#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-edge-result-type x-edge-request-id\n"
            }
            _ => "",
        }
    }

    fn line(self, request: &Request) -> String {
        let &Request {
            user,
            time,
            item,
            bytes,
        } = request;
        let ip = Ipv4Addr::from_bits(10 << 24 | user);
        let (apache, iso) = (time.strftime("%d/%b/%Y:%T"), time.strftime("%FT%T"));
        // A fraction of a millisecond changes the text from line to line, and no decision.
        let (port, micros) = (1_024 + bytes, bytes % 1_000);
        let get = format!("GET /api/items/{item} HTTP/1.1");
        let access = |ip: &dyn std::fmt::Display| {
            format!(r#"{ip} - - [{apache} +0000] "{get}" 200 {bytes} "-" "{AGENT}""#)
        };
        match self {
            Self::Csv => format!("user{user},{}", time.as_second()),
            Self::Access => access(&ip),
            Self::Ipv6 => access(&Ipv6Addr::from_bits(
                0x2001_0db8 << 96 | u128::from(user) << 72 | 1,
            )),
            Self::Syslog => format!(
                "{} web1 nginx[41]: {}",
                time.strftime("%b %e %T"),
                access(&ip)
            ),
            Self::Compose => format!("proxy-1  | {}", access(&ip)),
            Self::Kubernetes => format!("{iso}.{micros:06}123Z stdout F {}", access(&ip)),
            Self::Docker => format!(
                r#"{{"log":{:?},"stream":"stdout","time":"{iso}.{micros:06}123Z"}}"#,
                access(&ip) + "\n"
            ),
            Self::Haproxy => format!(
                r#"{ip}:{port} [{apache}.000] web app/s1 0/0/1/2/3 200 {bytes} - - ---- 1/1/0/0/0 0/0 "{get}""#
            ),
            Self::Envoy => format!(
                r#"[{iso}.000Z] "{get}" 200 - 0 {bytes} 3 2 "{ip}" "{AGENT}" "cc21d9b0-cf5c-432b-8c7e-98aeb7988cd2" "example.com" "10.0.0.5:80""#
            ),
            Self::Alb => format!(
                r#"https {iso}.{micros:06}Z app/lb/50dc6c495c0c9188 {ip}:{port} 10.0.0.1:80 0.000 0.001 0.000 200 200 34 {bytes} "GET https://example.com:443/api/items/{item} HTTP/1.1" "{AGENT}" - - arn:aws:elasticloadbalancing:us-east-2:123456789012:targetgroup/web/73e2d6bc24d8a067 "Root=1-58337262-36d228ad5d99923122bbe354" "-" "-" 0 {iso}.{micros:06}Z "forward" "-" "-" "10.0.0.1:80" "200" "-" "-""#
            ),
            Self::S3 => format!(
                r#"79a59df900b949e55d96a1e698fbaced bucket [{apache} +0000] {ip} - 3E57427F3 REST.GET.OBJECT api/items/{item} "{get}" 200 - {bytes} {bytes} 7 6 "-" "{AGENT}" -"#
            ),
            Self::Iis => format!(
                "{} 10.0.0.5 GET /api/items/{item} - 443 - {ip} Mozilla/5.0+(X11;+Linux+x86_64) - 200 0 0 15",
                time.strftime("%F %T")
            ),
            Self::Cloudfront => format!(
                "{}\tLHR3\t{bytes}\t{ip}\tGET\td111111abcdef8.cloudfront.net\t/api/items/{item}\t200\t-\tMozilla/5.0%20(X11;%20Linux%20x86_64)\t-\t-\tHit\tSOX4xwn4XV6Q4rgb7XiVGOHms",
                time.strftime("%F\t%T")
            ),
            Self::Batch => Self::Cloudflare.line(request) + ",",
            Self::Cloudflare => format!(
                r#"{{"ClientIP":"{ip}","ClientRequestHost":"example.com","ClientRequestMethod":"GET","ClientRequestURI":"/api/items/{item}","EdgeEndTimestamp":"{iso}Z","EdgeResponseBytes":{bytes},"EdgeResponseStatus":200,"EdgeStartTimestamp":"{iso}Z","RayID":"3a6050bcbe121a87"}}"#
            ),
        }
    }
}
