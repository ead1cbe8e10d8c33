//! The exec that the launcher is to make.
//!
//! The number of arguments comes first. C strings follow: the plan's path, the program's path, the
//! arguments and the environment.

use alloc::ffi::CString;
use alloc::vec::Vec;
use core::ffi::CStr;

#[derive(Debug, PartialEq)]
pub struct Request {
    pub plan: CString,
    pub program: CString,
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
}

/// Hands a request to `sink` piece by piece, and returns whether that accepted them all.
///
/// It allocates nothing, since a vfork child would leak that into its parent.
pub fn write<'a>(
    plan: &CStr,
    program: &CStr,
    arguments: impl Iterator<Item = &'a CStr> + Clone,
    environment: impl Iterator<Item = &'a CStr>,
    mut sink: impl FnMut(&[u8]) -> bool,
) -> bool {
    sink(&arguments.clone().count().to_le_bytes())
        && [plan, program].iter().all(|path| sink(path.to_bytes_with_nul()))
        && arguments.chain(environment).all(|text| sink(text.to_bytes_with_nul()))
}

/// `None` if the request is cut short.
pub fn decode(bytes: &[u8]) -> Option<Request> {
    let (count, strings) = bytes.split_first_chunk()?;
    let count = usize::from_le_bytes(*count);
    let mut fields = strings
        .split_inclusive(|byte| *byte == 0)
        .filter_map(|field| CStr::from_bytes_with_nul(field).ok().map(CString::from));
    let (plan, program) = (fields.next()?, fields.next()?);
    let arguments: Vec<_> = fields.by_ref().take(count).collect();
    let environment = fields.collect();
    (arguments.len() == count).then_some(Request { plan, program, arguments, environment })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(arguments: &[&CStr], environment: &[&CStr]) -> Vec<u8> {
        let (arguments, environment) = (arguments.iter().copied(), environment.iter().copied());
        let mut bytes = Vec::new();
        write(c"/plan", c"/program", arguments, environment, |piece| {
            bytes.extend(piece);
            true
        });
        bytes
    }

    #[test]
    fn empty_arguments_stay_apart_from_the_environment() {
        let expected = Request {
            plan: c"/plan".into(),
            program: c"/program".into(),
            arguments: vec![c"name".into(), c"".into()],
            environment: vec![c"A=1".into()],
        };
        assert_eq!(decode(&encode(&[c"name", c""], &[c"A=1"])), Some(expected));
    }

    #[test]
    fn a_request_that_lacks_an_argument_is_refused() {
        let bytes = encode(&[c"name", c"argument"], &[]);
        assert!((0..bytes.len()).all(|len| decode(&bytes[..len]).is_none()));
    }
}
