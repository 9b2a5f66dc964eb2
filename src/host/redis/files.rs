//! Files in the server's directory.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};

use xxhash_rust::xxh3::xxh3_64;

pub(super) fn write(name: &str, contents: &[u8]) -> io::Result<()> {
    let mut file = File::create(name)?;
    file.write_all(contents)?;
    file.sync_all()
}

/// Once this has returned the contents, no crash brings the file back.
pub(super) fn take(name: &str) -> io::Result<Vec<u8>> {
    let contents = fs::read(name)?;
    fs::remove_file(name)?;
    File::open(".")?.sync_all()?;
    Ok(contents)
}

/// An RDB begins with the time at which it was made, and ends in its checksum.
pub(super) fn fingerprint(name: &str) -> io::Result<u64> {
    let (mut file, mut sample) = (File::open(name)?, Vec::new());
    Read::take(&file, 256).read_to_end(&mut sample)?;
    sample.extend(file.seek(SeekFrom::End(-8))?.to_le_bytes());
    file.read_to_end(&mut sample)?;
    Ok(xxh3_64(&sample))
}
