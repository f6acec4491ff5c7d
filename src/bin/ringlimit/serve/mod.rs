//! `ringlimit serve`: a gate as a process of its own.
//!
//! `listener` accepts requests and gives them to one role: `proxy`, `questions` or `api`. `admin` has a
//! port of its own. This file starts them, and sees to signals and saving.

mod admin;
mod api;
pub mod args;
mod denials;
mod json;
mod listener;
mod proxy;
mod questions;
mod snapshot;
mod token;

use std::sync::Arc;
use std::time::Duration;

use ringlimit::Registry;
use ringlimit::http::standalone::read_config;
use ringlimit::http::{Client, Gate};
use ringlimit::metrics::Publisher;
use ringlimit::redis::RedisStore;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until};

use self::admin::Admin;
use self::api::Api;
use self::args::{Asker, ServeArgs};
use self::denials::DenialLog;
use self::listener::Listener;
use self::proxy::Proxy;
use self::questions::Questions;
use self::snapshot::Snapshot;
use self::token::Token;

/// How long requests may go on after SIGTERM. Docker kills a process after ten seconds, and the save comes last.
const DRAIN: Duration = Duration::from_secs(8);

/// Enough for an operator and a scraper, however many clients the main port has.
const ADMIN_CONNECTIONS: u32 = 64;

pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub fn run(args: &ServeArgs) -> Result<(), Error> {
    env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("ringlimit=info"))
        .format(|_, record| {
            crate::printable::tell(
                &record.level().as_str().to_lowercase(),
                &record.args().to_string(),
            );
            Ok(())
        })
        .init();
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(serve(args));
    // A lookup of the upstream's name may still be blocking a thread.
    runtime.shutdown_background();
    result
}

async fn serve(args: &ServeArgs) -> Result<(), Error> {
    // Until these exist, a signal would end the process with no save.
    let (mut hangup, mut terminate) = (
        signal(SignalKind::hangup())?,
        signal(SignalKind::terminate())?,
    );
    let mut interrupt = signal(SignalKind::interrupt())?;

    let admin_token = args
        .admin
        .map(|_| Token::required("RINGLIMIT_ADMIN_TOKEN", "--admin"))
        .transpose()?;
    let api_token = match args.asker {
        Some(Asker::Api) if !args.listen.ip().to_canonical().is_loopback() => Some(
            Token::required("RINGLIMIT_API_TOKEN", "an API that is not on loopback")?,
        ),
        _ => Token::optional("RINGLIMIT_API_TOKEN"),
    };
    let denials = Arc::new(DenialLog::start()?);
    let (gate, publisher) = build_gate(args, &denials).await?;
    let snapshot = args
        .snapshot()
        .map(|path| Snapshot::open(path, &gate))
        .transpose()?;
    let save = || {
        snapshot
            .iter()
            .try_for_each(|snapshot| block_in_place(|| snapshot.save(&gate)))
    };

    let stop = watch::Sender::new(());
    let bind = |address, most| Listener::bind(address, most, args.client_timeout, stop.subscribe());
    let main = bind(args.listen, args.max_connections)?;
    if let Some((address, token)) = args.admin.zip(admin_token) {
        let listener = bind(address, ADMIN_CONNECTIONS)?;
        log::info!("the admin port is on {}", listener.address()?);
        listener.serve(Admin::new(
            gate.clone(),
            publisher,
            token,
            args.client_timeout,
        )?);
    }
    log::info!("listening on {}", main.address()?);
    match (args.asker, &args.upstream) {
        (Some(Asker::Api), _) => main.serve(Api {
            gate: gate.clone(),
            token: api_token,
            denials,
            timeout: args.client_timeout,
        }),
        (Some(asker), _) => main.serve(Questions {
            gate: gate.clone(),
            asker,
        }),
        (None, Some(upstream)) => main.serve(Proxy::new(
            gate.clone(),
            upstream.clone(),
            args.upstream_timeout,
        )),
        (None, None) => return Err("give --upstream or --for".into()),
    }

    let mut next_save = Instant::now() + args.save_every;
    loop {
        tokio::select! {
            _ = hangup.recv() => match block_in_place(|| gate.apply(&read_config(&args.file, args.sees())?)) {
                Ok(()) => log::info!("reloaded {}", args.file.display()),
                Err(error) => log::error!("keeping the old rules: {error}"),
            },
            () = sleep_until(next_save) => {
                save().unwrap_or_else(|error| log::error!("{error}"));
                next_save = Instant::now() + args.save_every;
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    stop.send_replace(());
    log::info!("stopping");
    if tokio::time::timeout(DRAIN, stop.closed()).await.is_err() {
        log::warn!(
            "closing {} connections that are still in use",
            stop.receiver_count()
        );
    }
    save()
}

async fn build_gate(
    args: &ServeArgs,
    denials: &Arc<DenialLog>,
) -> Result<(Gate, Publisher), Error> {
    let denials = Arc::clone(denials);
    let builder = Gate::builder()
        .config(read_config(&args.file, args.sees())?)
        .on_denial(move |request, outcome| {
            denials.record(outcome, request.extensions.get().and_then(Client::address));
        });
    let (builder, publisher) = match &args.redis {
        Some(url) => {
            #[allow(
                deprecated,
                reason = "it lacks post-quantum key exchange, but builds with only a C compiler"
            )]
            let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
            let store = RedisStore::connect(url).await?;
            (builder.redis(store.clone()), Publisher::of_redis(store))
        }
        None => {
            let registry = Arc::new(Registry::new());
            (
                builder.registry(Arc::clone(&registry)),
                Publisher::of_registry(registry),
            )
        }
    };
    Ok((builder.build()?, publisher))
}
