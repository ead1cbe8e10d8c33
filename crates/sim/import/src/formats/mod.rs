//! The formats' names, and one reader a file.

pub mod champsim;
pub mod dinero;
pub mod drmemtrace;
pub mod lackey;
pub mod pinatrace;

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::feed::{Feed, Flow};
use crate::input::Input;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Champsim,
    ChampsimCloudsuite,
    Drmemtrace,
    Lackey,
    Pinatrace,
    Dinero,
}

impl Format {
    pub const ALL: [Self; 6] = [
        Self::Champsim,
        Self::ChampsimCloudsuite,
        Self::Drmemtrace,
        Self::Lackey,
        Self::Pinatrace,
        Self::Dinero,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Champsim => "champsim",
            Self::ChampsimCloudsuite => "champsim-cloudsuite",
            Self::Drmemtrace => "drmemtrace",
            Self::Lackey => "lackey",
            Self::Pinatrace => "pinatrace",
            Self::Dinero => "dinero",
        }
    }

    pub(crate) fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }

    pub(crate) fn read(self, input: Input, feed: &mut Feed) -> Flow {
        match self {
            Self::Champsim => champsim::STANDARD.read(input, feed),
            Self::ChampsimCloudsuite => champsim::CLOUDSUITE.read(input, feed),
            Self::Drmemtrace => drmemtrace::read(input, feed),
            Self::Lackey => lackey::read(input, feed),
            Self::Pinatrace => pinatrace::read(input, feed),
            Self::Dinero => dinero::read(input, feed),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|format| format.name() == name).ok_or_else(|| {
            Error::unsupported(format!("no format is named {name}; use one of {}", Self::names()))
        })
    }
}

impl serde::Serialize for Format {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
