//! `ringlimit serve`, as a process.

mod api;
mod behind_proxies;
mod process;
mod reverse_proxy;
mod running;

const MANUAL: &str = include_str!("../../../docs/serve.md");

/// The first block of code in this language.
fn block(page: &'static str, language: &str) -> &'static str {
    let rest = page.split_once(&format!("```{language}\n")).unwrap().1;
    rest.split_once("```").unwrap().0
}
