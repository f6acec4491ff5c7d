//! Matches each record to the rules, and keeps what it is to be charged: 20 bytes for each resource.

use hashbrown::HashTable;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, request, response,
};
use ringlimit::OwnedKey;
use ringlimit::http::replay::{Replay, Route};

use super::needs::Fields;
use crate::input::{Chooser, Chosen, ClientFields, Destination, Problem, Reason};
use crate::traffic::join_spans;

/// In place of a cost, for a charge that stays as it is.
pub const UNSETTLED: u32 = u32::MAX;

/// What nginx logs for a request that got no response. Others log 0 or -1.
const CLIENT_LEFT: StatusCode = match StatusCode::from_u16(499) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

/// One resource's part of one request.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct LoggedCharge {
    pub millis: u64,
    /// The request's number in input order.
    pub request: u32,
    pub account: u32,
    pub settles_at: u32,
}

/// One key under some limits of one resource.
pub type Account = (Route, OwnedKey);

pub struct RulesReading<'a> {
    pub replay: &'a Replay,
    /// Pairs of a name and the field that `--field` gives it.
    flags: &'a [(String, String)],
    pub entries: Vec<LoggedCharge>,
    pub accounts: Vec<Account>,
    /// Positions in `accounts`.
    index: HashTable<u32>,
    hasher: ahash::RandomState,
    pub requests: u32,
    /// The earliest and the latest time.
    pub span: Option<(u64, u64)>,
}

pub struct ChargeBatch {
    /// Each request's time.
    times: Vec<u64>,
    /// Each charge, with the position of its request in `times` and its account's hash.
    charges: Vec<(u32, u64, Account, u32)>,
    request: request::Parts,
    response: response::Parts,
}

impl<'a> RulesReading<'a> {
    pub fn new(replay: &'a Replay, flags: &'a [(String, String)]) -> Self {
        Self {
            replay,
            flags,
            entries: Vec::new(),
            accounts: Vec::new(),
            index: HashTable::new(),
            hasher: ahash::RandomState::new(),
            requests: 0,
            span: None,
        }
    }
}

impl Destination for RulesReading<'_> {
    type Plan = Fields;
    type Batch = ChargeBatch;

    fn plan(&self, chooser: &mut Chooser<'_>) -> Result<Chosen<Fields>, Problem> {
        let key = chooser
            .named_key(true)?
            .map_or_else(|| chooser.only_address(), |key| Ok(Some(key)))?;
        let time = chooser.time(&[key])?;
        let (client, hop) = key
            .and_then(|key| ClientFields::of(chooser, key, self.replay.clients()))
            .unzip();
        let mut layout = chooser.layout(key, time);
        layout.forwarding = hop.flatten();
        let plan = Fields::find(self.replay, chooser, client, self.flags, &mut layout.notes)?;
        if !plan.is_decided.contains(&true) {
            return Err(Problem::NothingToDecide(layout.notes.join("; ")));
        }
        let wanted = plan.all().chain([time]).collect();
        Ok(Chosen {
            plan,
            time,
            wanted,
            layout,
        })
    }

    fn new_batch(&self) -> ChargeBatch {
        ChargeBatch {
            times: Vec::new(),
            charges: Vec::new(),
            request: Request::new(()).into_parts().0,
            response: Response::new(()).into_parts().0,
        }
    }

    fn push<'f>(
        &self,
        plan: &Fields,
        batch: &mut ChargeBatch,
        millis: u64,
        field: &impl Fn(usize) -> &'f [u8],
    ) -> Result<(), Reason> {
        let ChargeBatch {
            times,
            charges,
            request,
            response,
        } = batch;
        let client = match plan.client {
            Some(fields) => Some(
                fields
                    .address(field, self.replay.clients())
                    .ok_or(Reason::NoKey)?,
            ),
            None => None,
        };
        fill(request, response, plan, field).ok_or(Reason::BadRequest)?;
        let keep = |route, key, cost: Option<u32>| {
            // A gate keeps the charge of a request whose client left before the response.
            let cost = cost.filter(|_| response.status != CLIENT_LEFT);
            let (account, cost) = (
                (route, key),
                cost.map_or(UNSETTLED, |cost| cost.min(UNSETTLED - 1)),
            );
            charges.push((
                times.len() as u32,
                self.hasher.hash_one(&account),
                account,
                cost,
            ));
        };
        if !self.replay.charges(
            request,
            client,
            response,
            |resource| plan.is_decided[resource],
            keep,
        ) {
            return Err(Reason::NoKey);
        }
        times.push(millis);
        Ok(())
    }

    fn append(&mut self, batches: &mut [&mut ChargeBatch]) {
        let Self {
            accounts, hasher, ..
        } = self;
        for ChargeBatch { times, charges, .. } in batches {
            for (position, hash, account, settles_at) in charges.drain(..) {
                let own = |&known: &u32| &accounts[known as usize];
                let found = (self.index).entry(
                    hash,
                    |known| *own(known) == account,
                    |known| hasher.hash_one(own(known)),
                );
                let number = *found.or_insert(accounts.len() as u32).get();
                if number as usize == accounts.len() {
                    accounts.push(account);
                }
                let (millis, request) = (times[position as usize], self.requests + position);
                self.entries.push(LoggedCharge {
                    millis,
                    request,
                    account: number,
                    settles_at,
                });
            }
            self.requests += times.len() as u32;
            let instants = times.drain(..).map(|millis| (millis, millis));
            self.span = instants.chain(self.span).reduce(join_spans);
        }
    }
}

/// Makes the request and the response that a record tells of. `None` if a server would have
/// refused that request before any gate saw it.
fn fill<'f>(
    request: &mut request::Parts,
    response: &mut response::Parts,
    plan: &Fields,
    field: &impl Fn(usize) -> &'f [u8],
) -> Option<()> {
    let from_line = |word| {
        field(plan.request?)
            .split(|&byte| byte == b' ')
            .nth(word)
            .or(Some(b""))
    };
    request.method = match plan.method.map(field).or_else(|| from_line(0)) {
        Some(method) => Method::from_bytes(method).ok()?,
        None => Method::GET,
    };
    request.uri = plan
        .path
        .map(field)
        .or_else(|| from_line(1))
        .unwrap_or(b"/")
        .try_into()
        .ok()?;
    response.status = StatusCode::OK;
    if let Some(status) = plan.status {
        response.status = StatusCode::from_bytes(field(status)).unwrap_or(CLIENT_LEFT);
    }
    let set = |headers: &mut HeaderMap, name: &HeaderName, position| match field(position) {
        b"" | b"-" => {}
        text => headers.extend(HeaderValue::from_bytes(text).map(|value| (name.clone(), value))),
    };
    request.headers.clear();
    response.headers.clear();
    plan.host
        .into_iter()
        .for_each(|position| set(&mut request.headers, &HOST, position));
    (plan.headers.iter()).for_each(|(name, position)| set(&mut request.headers, name, *position));
    (plan.cost_headers.iter())
        .for_each(|(name, position)| set(&mut response.headers, name, *position));
    // Logs do not say which of these are CORS preflights, and nearly all are.
    if request.method == Method::OPTIONS {
        for name in [ORIGIN, ACCESS_CONTROL_REQUEST_METHOD] {
            request
                .headers
                .insert(name, HeaderValue::from_static("OPTIONS"));
        }
    }
    Some(())
}
