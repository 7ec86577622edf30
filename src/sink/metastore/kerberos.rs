//! Thrift's SASL transport with GSSAPI, by the Cyrus library that the Kafka client links.

use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::io::{self, Cursor, Read, Write};
use std::net::TcpStream;
use std::ptr::{null, null_mut};
use std::sync::Once;

use anyhow::{Result, anyhow, bail, ensure};
use sasl2_sys::prelude::*;

const START: u8 = 1;
const OK: u8 = 2;
const COMPLETE: u8 = 5;
const LONGEST_FRAME: usize = 256 << 20;
/// The most that GSSAPI can name as a buffer's size.
const LONGEST_WRAPPED: c_uint = (1 << 24) - 1;
/// Well within the buffer that Java offers.
const PIECE: usize = 16 << 10;

pub struct Kerberos {
    stream: TcpStream,
    session: *mut sasl_conn_t,
    /// Whether frames are signed or encrypted.
    wraps: bool,
    received: Cursor<Vec<u8>>,
}

impl Kerberos {
    /// Logs in with the process's ticket or client keytab.
    pub fn log_in(stream: TcpStream, service: &str, host: &str) -> Result<Kerberos> {
        static READY: Once = Once::new();
        // SAFETY: no callbacks are given. A failure shows in the next call.
        READY.call_once(|| _ = unsafe { sasl_client_init(null()) });
        let (service, host) = (CString::new(service)?, CString::new(host)?);
        let mut it =
            Kerberos { stream, session: null_mut(), wraps: false, received: Cursor::default() };
        let offer = sasl_security_properties_t {
            min_ssf: 0,
            max_ssf: 256,
            maxbufsize: LONGEST_WRAPPED,
            security_flags: 0,
            property_names: null_mut(),
            property_values: null_mut(),
        };
        // SAFETY: the library copies the strings and the offer. `session` is set on success.
        unsafe {
            let made = sasl_client_new(
                service.as_ptr(),
                host.as_ptr(),
                null(),
                null(),
                null(),
                0,
                &mut it.session,
            );
            ensure!(made == SASL_OK, "the SASL library cannot start (error {made})");
            sasl_setprop(it.session, SASL_SEC_PROPS as c_int, (&raw const offer).cast());
        }
        // SAFETY: here and below, the session is open and the input outlives the call.
        let (mut is_done, mut token) = it.output(|session, out, length| unsafe {
            sasl_client_start(session, c"GSSAPI".as_ptr(), null_mut(), out, length, null_mut())
        })?;
        it.send(&[START], b"GSSAPI")?;
        loop {
            it.send(&[if is_done { COMPLETE } else { OK }], &token)?;
            let mut status = [0];
            it.stream.read_exact(&mut status)?;
            let answer = it.frame()?;
            match status[0] {
                COMPLETE if is_done => break,
                OK if !is_done => {}
                _ => bail!(
                    "the login is refused: {}",
                    String::from_utf8_lossy(&answer).escape_debug()
                ),
            }
            (is_done, token) = it.output(|session, out, length| unsafe {
                sasl_client_step(
                    session,
                    answer.as_ptr().cast(),
                    answer.len() as c_uint,
                    null_mut(),
                    out,
                    length,
                )
            })?;
        }
        let mut strength = null();
        // SAFETY: on success it points at the session's own number.
        it.wraps = unsafe {
            sasl_getprop(it.session, SASL_SSF as c_int, &mut strength) == SASL_OK
                && *strength.cast::<sasl_ssf_t>() > 0
        };
        Ok(it)
    }

    /// Whether the call has finished its work, and the bytes that it gave.
    fn output(
        &mut self,
        call: impl FnOnce(*mut sasl_conn_t, *mut *const c_char, *mut c_uint) -> c_int,
    ) -> Result<(bool, Vec<u8>)> {
        let (mut out, mut length) = (null(), 0);
        let status = call(self.session, &mut out, &mut length);
        // SAFETY: the session owns both texts until its next call.
        unsafe {
            if status != SASL_OK && status != SASL_CONTINUE {
                return Err(anyhow!(
                    "{}",
                    CStr::from_ptr(sasl_errdetail(self.session)).to_string_lossy()
                ));
            }
            let bytes = if out.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(out.cast(), length as usize)
            };
            Ok((status == SASL_OK, bytes.to_vec()))
        }
    }

    fn send(&mut self, status: &[u8], body: &[u8]) -> io::Result<()> {
        self.stream.write_all(&[status, &(body.len() as u32).to_be_bytes(), body].concat())
    }

    fn frame(&mut self) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > LONGEST_FRAME {
            return Err(io::Error::other("the answer is not SASL"));
        }
        let mut body = vec![0; length];
        self.stream.read_exact(&mut body).map(|()| body)
    }
}

impl Read for Kerberos {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.received.position() == self.received.get_ref().len() as u64 {
            let mut frame = self.frame()?;
            if self.wraps {
                // The library's frames have their length before them, as Thrift's do.
                frame.splice(..0, (frame.len() as u32).to_be_bytes());
                // SAFETY: as in `log_in`.
                let plain = self.output(|session, out, length| unsafe {
                    sasl_decode(session, frame.as_ptr().cast(), frame.len() as c_uint, out, length)
                });
                frame = plain.map_err(io::Error::other)?.1;
            }
            self.received = Cursor::new(frame);
        }
        self.received.read(buffer)
    }
}

impl Write for Kerberos {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.wraps {
            return self.send(&[], bytes).map(|()| bytes.len());
        }
        let piece = &bytes[..bytes.len().min(PIECE)];
        // SAFETY: as in `log_in`.
        let wrapped = self.output(|session, out, length| unsafe {
            sasl_encode(session, piece.as_ptr().cast(), piece.len() as c_uint, out, length)
        });
        self.stream.write_all(&wrapped.map_err(io::Error::other)?.1).map(|()| piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl Drop for Kerberos {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and a null session is passed over.
        unsafe { sasl_dispose(&mut self.session) }
    }
}
