//! Little-endian fields, read from a slice or written through COBS and the checksum.

use crc::{CRC_32_ISO_HDLC, Crc, Digest};

use crate::Error;

pub static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Error::Malformed)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn u8(&mut self) -> Result<u8, Error> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Error> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Error> {
        self.array().map(u32::from_le_bytes)
    }

    /// One byte that picks among `all`.
    pub fn choice<T: Copy>(&mut self, all: &[T]) -> Result<T, Error> {
        all.get(usize::from(self.u8()?)).copied().ok_or(Error::Malformed)
    }

    pub fn text(&mut self) -> Result<&'a str, Error> {
        let len = self.u16()?.into();
        str::from_utf8(self.0.split_off(..len).ok_or(Error::Malformed)?).map_err(|_| Error::Malformed)
    }

    pub fn rest(&mut self) -> &'a [u8] {
        core::mem::take(&mut self.0)
    }
}

pub struct Writer<'a> {
    cobs: cobs::CobsEncoder<'a>,
    digest: Digest<'static, u32>,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut [u8]) -> Self {
        Self { cobs: cobs::CobsEncoder::new(out), digest: CRC.digest() }
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.digest.update(bytes);
        self.cobs.push(bytes).map_err(|_| Error::TooLong)
    }

    pub fn count(&mut self, count: usize) -> Result<(), Error> {
        self.put(&u16::try_from(count).map_err(|_| Error::TooLong)?.to_le_bytes())
    }

    pub fn text(&mut self, text: &str) -> Result<(), Error> {
        self.count(text.len())?;
        self.put(text.as_bytes())
    }

    /// Appends the checksum, and returns the number of bytes written.
    pub fn finish(mut self) -> Result<usize, Error> {
        self.cobs.push(&self.digest.finalize().to_le_bytes()).map_err(|_| Error::TooLong)?;
        Ok(self.cobs.finalize())
    }
}
