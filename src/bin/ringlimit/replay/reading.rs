//! What a replay under `--limit` takes from each record: a key, a time and a cost.

use std::io::Write;

use ringlimit::http::replay::Clients;

use crate::input::text::number::{Comma, Decimal};
use crate::input::{Chooser, Chosen, ClientFields, Destination, Problem, Reason, Role};
use crate::traffic::{Batch, Request, Traffic};

pub struct Reading {
    pub traffic: Traffic,
    pub clients: Clients,
}

pub struct KeyAndCost {
    key: usize,
    /// Set if the key is a client's address.
    client: Option<ClientFields>,
    cost: Option<usize>,
    comma: Comma,
    dash_is_blank: bool,
}

impl Destination for Reading {
    type Plan = KeyAndCost;
    type Batch = Batch;

    fn plan(&self, chooser: &mut Chooser<'_>) -> Result<Chosen<KeyAndCost>, Problem> {
        let cost = chooser.flagged(Role::Cost, &chooser.options.cost)?;
        let key = chooser.named_key(false)?;
        let time = chooser.time(&[key, cost])?;
        let key = key.map_or_else(|| chooser.infer_key(time, cost), Ok)?;
        let (client, hop) = ClientFields::of(chooser, key, &self.clients).unzip();

        let mut layout = chooser.layout(Some(key), time);
        (layout.cost, layout.forwarding) = (cost.map(|cost| chooser.label(cost)), hop.flatten());
        if let Some(unused) = chooser
            .fields
            .iter()
            .position(|field| cost.is_none() && field.is_named("cost"))
        {
            let name = chooser.label(unused);
            (layout.notes).push(format!(
                "each request costs 1; to use the file's costs, pass --cost '{name}'"
            ));
        }
        let wanted = [
            Some(key),
            Some(time),
            cost,
            client.and_then(|client| client.forwarded),
        ];
        let (comma, dash_is_blank) = (chooser.style.comma, chooser.format.is_log());
        Ok(Chosen {
            plan: KeyAndCost {
                key,
                client,
                cost,
                comma,
                dash_is_blank,
            },
            time,
            wanted: wanted.into_iter().flatten().collect(),
            layout,
        })
    }

    fn new_batch(&self) -> Batch {
        self.traffic.new_batch()
    }

    #[inline(always)]
    fn push<'a>(
        &self,
        plan: &KeyAndCost,
        batch: &mut Batch,
        millis: u64,
        field: &impl Fn(usize) -> &'a [u8],
    ) -> Result<(), Reason> {
        let key = match field(plan.key) {
            b"" => return Err(Reason::NoKey),
            b"-" if plan.dash_is_blank => return Err(Reason::NoKey),
            key => key,
        };
        let cost = match plan.cost.map(|cost| field(cost).trim_ascii()) {
            None => 1,
            // How servers log a response with no body.
            Some(b"-") => 0,
            Some(text) => (Decimal::read(text, plan.comma).and_then(Decimal::to_u32))
                .ok_or(Reason::BadCost)?,
        };
        let request = Request { millis, cost };
        // A bare IPv4 address that is no proxy is its own key already. Not parsing and printing it
        // halves the time of a replay.
        let is_final = || {
            !self.clients.has_proxies()
                && key
                    .iter()
                    .fold(true, |is, byte| is & matches!(byte, b'.'..=b'9'))
        };
        match plan
            .client
            .filter(|_| !is_final())
            .and_then(|client| client.address(field, &self.clients))
        {
            Some(address) => self.push_address(batch, address, request),
            None => batch.push(key, request),
        }
        Ok(())
    }

    fn append(&mut self, batches: &mut [&mut Batch]) {
        self.traffic.append(batches);
        batches.iter_mut().for_each(|batch| batch.clear());
    }
}

impl Reading {
    #[inline(never)]
    fn push_address(&self, batch: &mut Batch, address: std::net::IpAddr, request: Request) {
        let mut text = smallvec::SmallVec::<[u8; 64]>::new();
        let _ = match self.clients.key(address) {
            (key, Some(prefix)) => write!(text, "{key}/{prefix}"),
            (key, None) => write!(text, "{key}"),
        };
        batch.push(&text, request);
    }
}
