//! The moment of loading, in which the module registers what it offers.

use std::ffi::CStr;

use super::context::Ctx;
use crate::error::{Error, Result};

/// Exists only during the load. The file for each kind of thing adds the method that registers it.
pub struct Setup<'call> {
    pub(super) ctx: Ctx<'call>,
}

impl<'call> Setup<'call> {
    pub fn ctx(&self) -> &Ctx<'call> {
        &self.ctx
    }

    pub(super) fn check(succeeded: bool, name: &CStr) -> Result {
        if succeeded {
            Ok(())
        } else {
            Err(Error::new(format!("the server refused {}", name.to_string_lossy())))
        }
    }
}
