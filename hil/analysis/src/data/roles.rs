//! Keeps track of what each column of a table is for, while the rules claim them one after another.

use anyhow::{Context, Result};

use super::{
    Request,
    channels::no_such,
    names::{Finder, plain, split_unit},
    request::NONE,
    table::Table,
};

const EPISODE_NAMES: [&str; 2] = ["episode", "episodeindex"];
const FLAG_NAMES: [&str; 1] = ["inspill"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Free,
    /// It is asked for as a channel, so no rule may claim it.
    Asked,
    /// It gives times, episodes, names or qualities.
    Used,
    /// It is no channel unless it is asked for, and has no use.
    Aside,
}

pub struct Roles {
    roles: Vec<Role>,
    headers: Vec<String>,
    finder: Finder,
    pub episode: Option<usize>,
    pub flag: Option<usize>,
}

impl Roles {
    pub fn new(table: &Table, request: &Request) -> Result<Self> {
        let headers = table.headers();
        let finder = Finder::new(&headers);
        let mut all =
            Self { roles: vec![Role::Free; headers.len()], headers, finder, episode: None, flag: None };
        for channel in request.wanted() {
            if let Some((column, 0)) = all.finder.locate(channel)? {
                all.set(column, Role::Asked);
            }
        }
        all.episode = all.claim(&request.episode_column, &EPISODE_NAMES)?;
        all.flag = all.claim(&request.flag_column, &FLAG_NAMES)?;
        Ok(all)
    }

    /// Whether a column of this name gets a role by it.
    pub fn is_usual_name(header: &str) -> bool {
        let name = plain(header);
        EPISODE_NAMES.contains(&&*name) || FLAG_NAMES.contains(&&*name) || super::time::is_named(header)
    }

    fn claim(&mut self, given: &Option<String>, usual: &[&str]) -> Result<Option<usize>> {
        let is_usual =
            |&at: &usize| self.is_free(at) && usual.contains(&&*plain(split_unit(&self.headers[at]).0));
        let column = match given {
            Some(name) => self.find(name)?,
            None => (0..self.roles.len()).find(is_usual),
        };
        column.into_iter().for_each(|column| self.set(column, Role::Used));
        Ok(column)
    }

    /// The column that an option names, unless the option is `none`.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        let column = || self.finder.find(name)?.with_context(|| no_such(name, &self.headers));
        (name != NONE).then(column).transpose()
    }

    pub fn get(&self, column: usize) -> Role {
        self.roles[column]
    }

    pub fn is_free(&self, column: usize) -> bool {
        self.roles[column] == Role::Free
    }

    pub fn set(&mut self, column: usize, role: Role) {
        self.roles[column] = role;
    }
}
