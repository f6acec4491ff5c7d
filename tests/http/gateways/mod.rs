//! The example gateways, as processes. Each behaviour is tested on both.

macro_rules! on_both_gateways {
    ($($test:ident),+ $(,)?) => {
        #[cfg(feature = "tower")]
        on_both_gateways!(@on gateway, $($test),+);
        #[cfg(feature = "pingora")]
        on_both_gateways!(@on pingora_gateway, $($test),+);
    };
    (@on $example:ident, $($test:ident),+) => {
        mod $example {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test($crate::gateways::process::Example(stringify!($example))).await;
            })+
        }
    };
}

mod behaviour;
#[cfg(feature = "pingora")]
mod keep_alive;
#[cfg(feature = "redis")]
mod on_redis;
mod process;
mod rules;

fn resource(id: &str, limits: &str) -> String {
    format!("[resources.{id}]\nstrategy = 'sliding-window-log'\nlimits = '{limits}'\n")
}
