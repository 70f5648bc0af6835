//! A command's report: one JSON object, or the same facts as a short table.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use indicatif::ProgressBar;
use sbfm_analysis::printout::Printout;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::terminal;

pub struct Output {
    pub json: Map<String, Value>,
    printout: Printout,
    passed: bool,
}

impl Output {
    pub fn new(report: impl Serialize) -> Result<Self> {
        Ok(Self {
            json: serde_json::from_value(serde_json::to_value(report)?)?,
            printout: Printout::default(),
            passed: true,
        })
    }

    /// One failure fails the command.
    pub fn passed(self, passed: bool) -> Self {
        Self { passed: self.passed && passed, ..self }
    }

    /// For a run that failed, but still has something to report.
    pub fn failed_with(mut self, error: Option<String>) -> Self {
        self.json.insert("error".into(), error.into());
        self
    }

    pub fn with_printout(self, printout: Printout) -> Self {
        Self { printout, ..self }
    }

    pub fn line(self, label: &str, text: impl std::fmt::Display) -> Self {
        Self { printout: self.printout.line(label, text), ..self }
    }

    /// Several lines under one label.
    pub fn lines(self, label: &str, texts: impl IntoIterator<Item = String>) -> Self {
        Self { printout: self.printout.lines(label, texts), ..self }
    }

    /// The numbers at `pointer` in the JSON, each with its standard error.
    pub fn scores(self, label: &str, pointer: &str) -> Self {
        let scores = self.object(pointer);
        let line = |(name, value): (&String, &Value)| {
            let error = scores
                .get(&format!("{name}_stderr"))
                .and_then(Value::as_f64)
                .map(|error| format!(" ± {error:.4}"));
            Some(format!(
                "{name:17} {:.4}{}",
                value.as_f64().filter(|_| !name.ends_with("_stderr"))?,
                error.unwrap_or_default()
            ))
        };
        self.lines(label, scores.iter().filter_map(line))
    }

    /// The counts at `pointer` that are not zero, if there are any.
    pub fn counts(self, label: &str, pointer: &str) -> Self {
        let counts = self.object(pointer).into_iter().filter(|(_, count)| count.as_u64() != Some(0));
        let counts: Vec<_> =
            counts.map(|(name, count)| format!("{count} {}", name.replace('_', " "))).collect();
        self.lines(label, (!counts.is_empty()).then(|| counts.join(", ")))
    }

    pub fn percentiles(self, label: &str, pointer: &str) -> Self {
        let times = self.object(pointer);
        let times: Vec<_> = times
            .iter()
            .map(|(name, us)| format!("{name} {:.1} µs", us.as_f64().unwrap_or_default()))
            .collect();
        self.lines(label, (!times.is_empty()).then(|| times.join(", ")))
    }

    /// The summary that every real-time run ends with.
    pub fn live_summary(self) -> Self {
        let number = |key: &str| self.json.get(key).and_then(Value::as_f64).unwrap_or_default();
        let [period_us, ticks, episodes, missed, run, timeouts, fallback] =
            ["period_us", "ticks", "episodes", "missed", "longest_miss_run", "timeouts", "fallback_ticks"]
                .map(number);
        let engine = self.json.get("engine").and_then(Value::as_str).map(str::to_owned);
        let recorded = self.object("/recording");
        let files =
            recorded.get("files").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
        let lost = recorded
            .get("lost_events")
            .filter(|lost| lost.as_u64() != Some(0))
            .map(|lost| format!("{lost} events were not recorded"));
        let timeouts = (timeouts > 0.0).then(|| format!("the runtime went quiet {timeouts} time(s)"));
        let fallback =
            (fallback > 0.0).then(|| format!("the plant was left to itself on {fallback} tick(s)"));
        let alarms = Some(number("alarms"))
            .filter(|&alarms| alarms > 0.0)
            .map(|alarms| format!("skill was lost {alarms} time(s)"));
        let mut output = self.lines("engine", engine);
        if output.json.contains_key("ticks") {
            output = output
                .line(
                    "rate",
                    format!("{} Hz; {ticks} ticks in {episodes} episodes", (1e9 / period_us).round() / 1e3),
                )
                .percentiles("latency", "/latency_us")
                .line(
                    "missed",
                    format!("{missed} ({:.2} %); longest run {run}", 100.0 * missed / ticks.max(1.0)),
                );
        }
        output
            .lines("timeouts", timeouts)
            .lines("fallback", fallback)
            .lines("alarms", alarms)
            .counts("injected", "/faults")
            .counts("noticed", "/counters")
            .scores("scores", "/scores")
            .lines("recording", files.map(str::to_owned).chain(lost))
    }

    pub fn has_passed(&self) -> bool {
        self.passed && self.error().is_none()
    }

    /// Standard output comes first, so that the report gets out even if standard error is stuck.
    pub fn print(self, json: bool) -> Result<()> {
        let text = if json { serde_json::to_string(&self.json)? } else { self.printout.to_string() };
        let printed = write!(std::io::stdout(), "{text}{}", if text.is_empty() { "" } else { "\n" });
        if let Some(error) = self.error() {
            let _ = writeln!(std::io::stderr(), "error: {error}");
        }
        match printed {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn error(&self) -> Option<&str> {
        self.json.get("error").and_then(Value::as_str)
    }

    fn object(&self, pointer: &str) -> Map<String, Value> {
        Value::Object(self.json.clone())
            .pointer(pointer)
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default()
    }
}

pub fn progress(ticks: u64) -> ProgressBar {
    terminal::bar(ticks, "{wide_bar} {human_pos}/{human_len} ticks")
}

/// For work that is not counted in ticks: call it with each share of the whole as that is done.
pub fn share_done() -> impl Fn(f64) {
    const PARTS: u64 = 1 << 40;
    let bar = terminal::bar(PARTS, "{wide_bar} {percent} %");
    move |share| {
        bar.inc((share * PARTS as f64).ceil() as u64);
        if bar.position() >= PARTS {
            bar.finish_and_clear();
        }
    }
}
