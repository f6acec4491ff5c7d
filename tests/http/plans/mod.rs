//! Plans where they meet restarts, reloads, operators and Redis. Each test runs on both backends.

/// Runs each test with a [`Site`] on either backend.
macro_rules! on_both_backends {
    ($($test:ident,)+) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn in_process() {
                super::$test(&mut super::Site::in_process()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn on_redis() {
                super::$test(&mut super::Site::on_redis()).await;
            }
        }
    )+};
}

mod cases;
mod fields;
mod model;
mod operator;
mod recipes;
mod released;
mod released_files;
mod requests;
mod simulation;
mod site;
