//! Accepts connections, within limits on their number, their headers and their idleness.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum_core::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::json::Rejection;

const MAX_HEADER_BYTES: u32 = 64 << 10;
const MAX_STREAMS: u32 = 256;

/// What a port does with its requests.
pub trait Responder: Send + Sync + 'static {
    fn respond(
        &self,
        request: Request<Incoming>,
        from: &Arc<Connection>,
    ) -> impl Future<Output = Result<Response<Body>, Rejection>> + Send;
}

/// An open connection. It counts against `--max-connections`, and holds up a shutdown, until it is dropped.
pub struct Connection {
    pub peer: SocketAddr,
    has_new_request: AtomicBool,
    stop: watch::Receiver<()>,
    _slot: OwnedSemaphorePermit,
}

pub struct Listener {
    socket: TcpListener,
    slots: Arc<Semaphore>,
    timeout: Duration,
    stop: watch::Receiver<()>,
}

impl Listener {
    pub fn bind(
        address: SocketAddr,
        most: u32,
        timeout: Duration,
        stop: watch::Receiver<()>,
    ) -> Result<Self, String> {
        let listen = || {
            let socket = if address.is_ipv4() {
                TcpSocket::new_v4()
            } else {
                TcpSocket::new_v6()
            }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(4_096)
        };
        let socket = listen().map_err(|error| format!("cannot listen on {address}: {error}"))?;
        Ok(Self {
            socket,
            slots: Arc::new(Semaphore::new(most as usize)),
            timeout,
            stop,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Serves in a task until it is told to stop.
    pub fn serve(mut self, role: impl Responder) {
        let mut http = Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(self.timeout)
            .max_buf_size(MAX_HEADER_BYTES as usize);
        (http.http2().timer(TokioTimer::new()))
            .keep_alive_interval(self.timeout)
            .keep_alive_timeout(self.timeout)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS);
        let shared = Arc::new((http, role));
        tokio::spawn(async move {
            loop {
                let accepted = tokio::select! {
                    accepted = self.socket.accept() => accepted,
                    _ = self.stop.changed() => return,
                };
                let Ok((stream, peer)) =
                    accepted.inspect_err(|error| log::warn!("cannot accept a connection: {error}"))
                else {
                    // Most likely the process is out of file descriptors, until a connection ends.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                };
                if let Ok(_slot) = Arc::clone(&self.slots).try_acquire_owned() {
                    let connection = Connection {
                        peer,
                        has_new_request: AtomicBool::new(false),
                        stop: self.stop.clone(),
                        _slot,
                    };
                    tokio::spawn(converse(
                        stream,
                        Arc::new(connection),
                        Arc::clone(&shared),
                        self.timeout,
                    ));
                }
            }
        });
    }
}

async fn converse(
    stream: TcpStream,
    connection: Arc<Connection>,
    shared: Arc<(Builder<TokioExecutor>, impl Responder)>,
    timeout: Duration,
) {
    // These fail only if the client has gone already.
    let (socket, whole_seconds) = (SockRef::from(&stream), timeout.max(Duration::from_secs(1)));
    let _ = socket.set_tcp_nodelay(true);
    let _ = socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(whole_seconds)
            .with_interval(whole_seconds),
    );
    // This ends a connection whose client has stopped reading.
    #[cfg(target_os = "linux")]
    let _ = socket.set_tcp_user_timeout(Some(2 * whole_seconds));

    let respond = service_fn(|request| {
        connection.has_new_request.store(true, Relaxed);
        let (shared, connection) = (Arc::clone(&shared), Arc::clone(&connection));
        async move {
            Ok::<_, Infallible>(
                shared
                    .1
                    .respond(request, &connection)
                    .await
                    .unwrap_or_else(Rejection::into_response),
            )
        }
    });
    let mut served = pin!(
        shared
            .0
            .serve_connection_with_upgrades(TokioIo::new(stream), respond)
    );
    // hyper's own timeout covers neither a client that sends nothing at all, nor an idle one on HTTP/2.
    let idle = async {
        tokio::time::sleep(timeout).await;
        while connection.has_new_request.swap(false, Relaxed) {
            tokio::time::sleep(timeout).await;
        }
    };
    let mut stop = connection.stop.clone();
    tokio::select! {
        _ = served.as_mut() => return,
        () = idle => {}
        _ = stop.changed() => {}
    }
    // Requests that have begun are still answered, however long they take.
    served.as_mut().graceful_shutdown();
    let _ = served.await;
}
