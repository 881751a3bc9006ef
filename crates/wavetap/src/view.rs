//! `wavetap view`: serves one trace on the loopback address, for Perfetto's UI in a browser to fetch.

use std::fs::File;
use std::io::Seek;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use anyhow::{Result, anyhow};
use nix::sys::signal::SigSet;
use tiny_http::{Header, Method, Request, Response, Server};
use wavetap_formats::{Destination, Edges, Format, Found, Scratch, Style};

use crate::terminal::{say, to_stdout};
use crate::{cli, convert, reading};

/// The only port from which Perfetto's UI may fetch.
pub const PORT: u16 = 9001;

pub fn view(options: &cli::View) -> Result<()> {
    let found = Found::search(&options.paths)?;
    let server = Server::http((Ipv4Addr::LOCALHOST, options.port)).map_err(|cause| {
        anyhow!(
            "cannot listen on port {}: {cause}. Stop the other `wavetap view` or trace processor, or give \
             --port",
            options.port
        )
    })?;
    let trace = trace(&found, options)?;
    // Nothing is left to tidy, and the browser must not inherit blocked signals.
    SigSet::all().thread_unblock()?;

    // Other users of this machine can reach the port, but cannot guess the path.
    let (path, ui) =
        (format!("/{}/trace.pftrace", uuid::Uuid::new_v4().simple()), options.ui.trim_end_matches('/'));
    let port = server.server_addr().to_ip().map_or(options.port, |address| address.port());
    let link = format!("{ui}/#!/?url=http://127.0.0.1:{port}{path}");
    to_stdout(&format!("{link}\n"))?;
    say(&format!(
        "Open that link; Ctrl-C stops serving. From another machine, first run: ssh -L \
         {port}:127.0.0.1:{port} THIS_HOST"
    ));
    if !options.no_browser
        && ["DISPLAY", "WAYLAND_DISPLAY", "BROWSER"].iter().any(|name| std::env::var_os(name).is_some())
    {
        let _ = Command::new("xdg-open")
            .arg(&link)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
    let origin = Vec::from_iter(ui.split('/').take(3)).join("/");
    // A browser that goes away is no failure.
    server.incoming_requests().for_each(|request| _ = answer(request, &path, &origin, &trace));
    Ok(())
}

fn trace(found: &Found, options: &cli::View) -> Result<File> {
    if let ([profile], [None, None]) = (&found.profiles[..], options.window.bounds())
        && profile.path().extension().is_some_and(|extension| extension == "pftrace")
    {
        return Ok(File::open(profile.path())?);
    }
    let (inputs, scratch) =
        (reading::load(found, options.window.bounds(), Edges::Keep)?, Scratch::temporary()?);
    let place = Destination { folder: scratch.path().into(), stem: "view".into() };
    Ok(File::open(&convert::write(&inputs, &[Format::Perfetto], &Style::default(), &place)?[0])?)
}

fn answer(request: Request, path: &str, origin: &str, trace: &File) -> std::io::Result<()> {
    let mut response = match request.method() {
        _ if request.url() != path => return request.respond(Response::empty(404)),
        Method::Get | Method::Head => {
            let mut file = trace.try_clone()?;
            file.rewind()?;
            // With its length, the UI can show progress.
            Response::from_file(file).with_chunked_threshold(usize::MAX).boxed()
        }
        Method::Options => Response::empty(204).boxed(),
        _ => return request.respond(Response::empty(405)),
    };
    let headers = [
        ("Access-Control-Allow-Origin", origin),
        ("Access-Control-Allow-Private-Network", "true"),
        ("Cache-Control", "no-store"),
    ];
    headers
        .into_iter()
        .filter_map(|(name, value)| Header::from_bytes(name, value).ok())
        .for_each(|header| response.add_header(header));
    request.respond(response)
}
