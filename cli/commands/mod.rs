pub mod check;
pub mod demo;
pub mod eval;
pub mod forecast;
pub mod hil;
pub mod replay;
pub mod run;
pub mod simulate;
