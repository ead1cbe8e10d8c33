//! Tells a trace's format from its first bytes, and checks the one that the user named.

use crate::formats::{champsim, dinero, drmemtrace, lackey, pinatrace};
use crate::input::{BUFFER_SIZE, Input};
use crate::{Error, Format, container};

pub enum Evidence {
    Certain(Format),
    /// These would read the first bytes, which may yet mean something else.
    Fits(Vec<Format>),
}

pub fn choose(input: &mut Input, named: Option<Format>) -> Result<Format, Error> {
    match (examine(input)?, named) {
        (Evidence::Certain(found), Some(named)) if found != named => Err(Error::unsupported(
            format!("its content is {found}, not {named}; give --format {found}, or none"),
        )),
        (_, Some(format)) | (Evidence::Certain(format), None) => Ok(format),
        (Evidence::Fits(formats), None) if formats.is_empty() => Err(Error::unsupported(format!(
            "it is in no format that pagelab knows; name one of {} with --format to see where \
             it departs from that",
            Format::names()
        ))),
        (Evidence::Fits(formats), None) => Err(Error::Ambiguous(formats)),
    }
}

fn examine(input: &mut Input) -> Result<Evidence, Error> {
    let head = input.fill(BUFFER_SIZE)?;
    if let Some(refusal) = refusal(head) {
        return Err(Error::unsupported(refusal));
    }
    if drmemtrace::record_len(head).is_some() {
        return Ok(Evidence::Certain(Format::Drmemtrace));
    }
    // Before text, since an instruction's address may start like a byte-order mark.
    match champsim::examine(head)? {
        Evidence::Fits(formats) if formats.is_empty() => {}
        evidence => return Ok(evidence),
    }
    input.decode_text();
    Ok(examine_text(input.fill(BUFFER_SIZE)?))
}

fn refusal(head: &[u8]) -> Option<&'static str> {
    if head.is_empty() {
        Some("it is empty; check how it was recorded")
    } else if head.starts_with(b"PGLTRACE") {
        Some("it is a pagelab trace; use it uncompressed, without converting it or --format")
    } else if head.get(257..262) == Some(b"ustar") {
        Some("it is a tar archive; unpack it and name the trace inside")
    } else {
        container::name_of(head).map(|_| "it is compressed twice; unpack it once first")
    }
}

fn examine_text(head: &[u8]) -> Evidence {
    let lines = head.split(|byte| matches!(byte, b'\n' | b'\r')).map(<[u8]>::trim_ascii);
    let lines: Vec<_> = lines.filter(|line| !matches!(line, [] | [b'#', ..])).collect();
    let count = |fits: fn(&[u8]) -> bool| lines.iter().filter(|line| fits(line)).count();
    let counts = [
        (Format::Lackey, count(lackey::is_record)),
        (Format::Pinatrace, count(pinatrace::is_record)),
        (Format::Dinero, count(dinero::is_record)),
    ];
    let is_certain = |&(format, records): &(Format, usize)| match format {
        // The traced program may write any number of lines of its own.
        Format::Lackey if records > 0 && count(lackey::is_banner) > 0 => true,
        // Columns of decimal numbers are many other tools' format too.
        Format::Dinero if count(dinero::is_plainly_hex) == 0 => false,
        _ => 2 * records > lines.len(),
    };
    match counts.into_iter().find(is_certain) {
        Some((format, _)) => Evidence::Certain(format),
        None => Evidence::Fits(counts.iter().filter(|it| it.1 > 0).map(|it| it.0).collect()),
    }
}
