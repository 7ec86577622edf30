//! Varints and length-prefixed bytes, of which changes and timeline pages are made.

/// Stored bytes that do not have the form they were written in.
#[derive(Debug, thiserror::Error)]
#[error("a stored change is malformed")]
pub struct Malformed;

#[inline]
pub fn put_uint(out: &mut Vec<u8>, mut n: u64) {
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
}

#[inline]
pub fn put_int(out: &mut Vec<u8>, n: i64) {
    put_uint(out, ((n << 1) ^ (n >> 63)) as u64);
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_uint(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// The bytes not read yet.
#[derive(Clone, Copy)]
pub struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed)
    }

    #[inline(always)]
    pub fn uint(&mut self) -> Result<u64, Malformed> {
        let mut n = u64::from(self.byte()?);
        if n < 0x80 {
            return Ok(n);
        }
        n &= 0x7f;
        for shift in (1..10).map(|nth| nth * 7) {
            let byte = self.byte()?;
            n |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(n);
            }
        }
        Err(Malformed)
    }

    #[inline]
    pub fn int(&mut self) -> Result<i64, Malformed> {
        self.uint().map(|n| (n >> 1) as i64 ^ -((n & 1) as i64))
    }

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length as usize).ok_or(Malformed)
    }

    /// The bytes that `read` moves past.
    #[inline(always)]
    pub fn span<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Malformed>,
    ) -> Result<&'a [u8], Malformed> {
        let start = self.0;
        read(self)?;
        Ok(&start[..start.len() - self.0.len()])
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.uint()?;
        self.take(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_come_back() {
        let numbers = [0, 1, -1, 63, -64, 64, i64::MAX, i64::MIN];
        let mut out = Vec::new();
        numbers.iter().for_each(|&n| put_int(&mut out, n));
        let mut packed = Unpacker(&out);
        assert_eq!(numbers.map(|_| packed.int().unwrap()), numbers);
        assert!(packed.is_empty());
    }

    #[test]
    fn a_length_past_the_end_is_an_error() {
        assert!(Unpacker(&[5, 1, 2]).bytes().is_err());
        assert!(Unpacker(&[0x80; 12]).uint().is_err());
    }
}
