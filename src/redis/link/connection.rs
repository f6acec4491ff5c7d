//! One socket to a server. It reads and writes only while its owner polls it, so the owner knows
//! when every reply that has arrived has been read.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::task::Context;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Pipeline, RedisConnectionInfo, RedisResult, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::tls::Tls;
use super::url::Address;

/// A value for each command, which may be the server's error.
pub(super) type Response = BoxFuture<'static, RedisResult<Vec<Value>>>;

pub(super) struct Connection {
    commands: MultiplexedConnection,
    /// `None` once the connection has ended.
    driver: Option<BoxFuture<'static, ()>>,
    /// A second handle to a TCP socket, to look at it without the runtime.
    socket: Option<std::net::TcpStream>,
}

impl Connection {
    pub(super) async fn open(
        address: &Address,
        tls: Option<&Tls>,
        login: &RedisConnectionInfo,
    ) -> RedisResult<Self> {
        let (host, port) = match address {
            Address::Tcp(host, port) => (host.as_str(), *port),
            #[cfg(unix)]
            Address::Unix(path) => {
                return Self::over(tokio::net::UnixStream::connect(path).await?, None, login).await;
            }
            _ => return Err(std::io::Error::from(ErrorKind::Unsupported).into()),
        };
        let connect = async || {
            let stream = TcpStream::connect((host, port)).await?.into_std()?;
            stream.set_nodelay(true)?;
            std::io::Result::Ok((stream.try_clone()?, TcpStream::from_std(stream)?))
        };
        let (socket, stream) = connect().await?;
        let Some(tls) = tls else {
            return Self::over(stream, Some(socket), login).await;
        };
        match (tls.secure(stream, host).await, tls.other_name_for(host)) {
            (Ok(stream), _) => Self::over(stream, Some(socket), login).await,
            (Err(_), Some(name)) => {
                let (socket, stream) = connect().await?;
                Self::over(tls.secure(stream, name).await?, Some(socket), login).await
            }
            (Err(error), None) => Err(error.into()),
        }
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        socket: Option<std::net::TcpStream>,
        login: &RedisConnectionInfo,
    ) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, driver) =
            MultiplexedConnection::new_with_config(login, stream, config).await?;
        Ok(Self {
            commands,
            driver: Some(driver.boxed()),
            socket,
        })
    }

    /// The commands leave once the response has been polled and the connection driven.
    pub(super) fn send(&self, pipeline: Pipeline) -> Response {
        let mut commands = self.commands.clone();
        Box::pin(async move { (commands.send_packed_commands(&pipeline, 0, pipeline.len())).await })
    }

    /// Writes and reads all that it can. False if the connection has ended.
    pub(super) fn drive(&mut self, cx: &mut Context<'_>) -> bool {
        (self.driver).take_if(|driver| driver.poll_unpin(cx).is_ready());
        self.driver.is_some()
    }

    /// Sends commands and drives the connection until they are answered.
    pub(super) async fn ask(&mut self, pipeline: Pipeline) -> RedisResult<Vec<Value>> {
        let mut response = self.send(pipeline);
        poll_fn(|cx| {
            self.drive(cx);
            response.poll_unpin(cx)
        })
        .await
    }

    /// Whether the socket has input. With no command in flight, that means that the server is
    /// closing the connection.
    pub(super) fn has_unasked_input(&self) -> bool {
        let is_quiet = |error: std::io::Error| error.kind() == ErrorKind::WouldBlock;
        (self.socket.as_ref()).is_some_and(|socket| !socket.peek(&mut [0]).is_err_and(is_quiet))
    }
}
