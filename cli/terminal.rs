//! Standard error: the log, with progress bars and the status line kept below it.

use std::{io::Write, sync::LazyLock};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use indicatif_log_bridge::LogWrapper;

/// They show only if standard error is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn start_log() {
    let logger = env_logger::Builder::from_env(env_logger::Env::new().filter_or("SBFM_LOG", "sbfm=info"))
        .format(|out, record| match record.level() {
            log::Level::Warn => writeln!(out, "warning: {}", record.args()),
            _ => writeln!(out, "{}", record.args()),
        })
        .build();
    let level = logger.filter();
    LogWrapper::new(BARS.clone(), logger).try_init().expect("there is no other logger");
    log::set_max_level(level);
}

pub fn bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    BARS.add(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear))
}

pub fn status_line() -> ProgressBar {
    bar(0, "{wide_msg}")
}
