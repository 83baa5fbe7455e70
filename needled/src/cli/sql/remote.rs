//! A client of `POST /api/v1/sql`. A result that is not whole is printed as far as it goes, and then fails.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Response, StatusCode, Url, redirect};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, json};

use super::{Form, print_table};
use crate::cli::output::{self, count};
use crate::cli::table::{Grid, cell};
use crate::text;

const ROUTE: &str = "/api/v1/sql";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the listener's longest deadline, so only a peer that is gone reaches it.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(360);

#[derive(Args)]
#[command(next_help_heading = "On a lake")]
pub struct RemoteFlags {
    /// The lake's query listener
    #[arg(long, value_parser = listener)]
    pub url: Option<Url>,

    /// A bearer token or JWT; prefer the variable
    #[arg(long, env = "NEEDLE_QUERY_TOKEN", hide_env_values = true, allow_hyphen_values = true)]
    token: Option<String>,

    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    ca_cert: Option<PathBuf>,

    /// Seconds that the query may take [default: the listener's]
    #[arg(long, value_name = "SECS", conflicts_with = "key")]
    timeout_secs: Option<u64>,

    /// Most rows of the result; more is a failure [default: the listener's]
    #[arg(long, value_name = "ROWS", conflicts_with = "key")]
    max_rows: Option<u64>,
}

/// What is read of a `records` body or of an error's.
#[derive(Deserialize)]
struct Body<'a> {
    #[serde(default)]
    columns: Vec<String>,
    #[serde(borrow)]
    rows: Option<Vec<Vec<&'a RawValue>>>,
    #[serde(default)]
    truncated: bool,
    error: Option<String>,
}

/// The last line of an `ndjson` result that is not whole.
#[derive(Deserialize)]
struct Trailer {
    #[serde(rename = "_meta")]
    reason: String,
    error: Option<String>,
    max_rows_scanned: Option<u64>,
}

/// The route's URL, from the listener's or from its own. With no scheme, it is HTTP.
fn listener(text: &str) -> Result<Url, &'static str> {
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or("expected a URL such as http://127.0.0.1:8089")?;
    url.set_path(&format!("{}{ROUTE}", url.path().trim_end_matches('/').trim_end_matches(ROUTE)));
    Ok(url)
}

impl RemoteFlags {
    pub(super) fn run(&self, url: &Url, sql: &str, form: Form) -> anyhow::Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let started = Instant::now();
            let response = self.send(url, sql, form).await?;
            let status = response.status();
            if form == Form::Lines && status == StatusCode::OK {
                return print_lines(response).await;
            }
            let json = response.bytes().await.map_err(broken)?;
            let stranger = || anyhow!("the answer, {status}, is not a query listener's; check --url");
            let body: Body = serde_json::from_slice(&json).map_err(|_| stranger())?;
            let Some(rows) = body.rows else {
                let remedy =
                    if status == StatusCode::UNAUTHORIZED { "; set NEEDLE_QUERY_TOKEN or --token" } else { "" };
                bail!("{} ({status}){remedy}", body.error.ok_or_else(stranger)?);
            };
            ensure!(rows.iter().all(|row| row.len() == body.columns.len()), stranger());
            if form == Form::Table {
                let mut grid = Grid::new(&body.columns);
                for row in &rows {
                    grid.push(row.iter().map(|value| cell(value.get().as_bytes())).collect::<Result<Vec<_>, _>>()?);
                }
                print_table(&grid, rows.len(), started.elapsed())?;
            } else {
                output::print_json(json.to_vec())?;
            }
            if body.truncated { Err(truncated(rows.len() as u64)) } else { Ok(()) }
        })
    }

    async fn send(&self, url: &Url, sql: &str, form: Form) -> anyhow::Result<Response> {
        // A redirect would drop the body, or take the token elsewhere.
        let client = Client::builder().redirect(redirect::Policy::none());
        let mut client = client.connect_timeout(CONNECT_TIMEOUT).read_timeout(SILENCE_TIMEOUT);
        if let Some(path) = &self.ca_cert {
            let certificates = Certificate::from_pem_bundle(text::read_file(path)?.as_bytes()).unwrap_or_default();
            ensure!(!certificates.is_empty(), "--ca-cert: {} holds no PEM certificate", path.display());
            client = certificates.into_iter().fold(client, |client, trusted| client.add_root_certificate(trusted));
        }
        let limits = [("timeout_seconds", self.timeout_secs), ("max_rows_returned", self.max_rows)];
        let limits: Map<_, _> = limits.into_iter().filter_map(|(name, n)| Some((name.into(), n?.into()))).collect();
        let format = if form == Form::Lines { "ndjson" } else { "records" };
        let body = json!({"query": sql, "format": format, "limits": limits}).to_string();
        let mut request = client.build()?.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body);
        // The daemon reads the same variable as a list, of which any one will do.
        if let Some(token) = self.token.iter().flat_map(|list| list.split(',')).map(str::trim).find(|t| !t.is_empty()) {
            request = request.bearer_auth(token);
        }
        let unreachable = || format!("cannot query {}", url.origin().ascii_serialization());
        request.send().await.map_err(reqwest::Error::without_url).with_context(unreachable)
    }
}

/// Prints rows as they come.
async fn print_lines(mut response: Response) -> anyhow::Result<()> {
    let is_ndjson = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "application/x-ndjson");
    ensure!(is_ndjson, "the answer is not a query listener's; check --url");
    let (mut line, mut rows) = (Vec::new(), 0);
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if line.pop_if(|byte| *byte == b'\n').is_none() {
                continue;
            }
            // The listener refuses a column of this name, so no row can pass for a trailer.
            if line.starts_with(br#"{"_meta":"#) {
                return Err(serde_json::from_slice::<Trailer>(&line)?.into_error(rows));
            }
            output::print_json(std::mem::take(&mut line))?;
            rows += 1;
        }
    }
    ensure!(line.is_empty(), "the result ends within a row, so it is incomplete");
    Ok(())
}

impl Trailer {
    fn into_error(self, rows: u64) -> anyhow::Error {
        let cause = match (self.error, self.max_rows_scanned) {
            _ if self.reason == "truncated" => return truncated(rows),
            (Some(error), _) => error,
            (_, Some(most)) => format!("the query scanned over {}; narrow it", count(most, "row")),
            _ => self.reason,
        };
        anyhow!("the result is incomplete after {}: {cause}", count(rows, "row"))
    }
}

fn truncated(rows: u64) -> anyhow::Error {
    let remedy = "add a LIMIT, or raise --max-rows or the listener's SIGLAKE_QUERY_MAX_ROWS";
    anyhow!("the result was truncated at {}; {remedy}", count(rows, "row"))
}

fn broken(error: reqwest::Error) -> anyhow::Error {
    anyhow::Error::from(error.without_url()).context("the connection broke, so the result is incomplete")
}
