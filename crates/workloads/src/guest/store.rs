//! A client of memcached or Redis on a Unix socket, whose values are all zeros.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use crate::parse_size;

const CONNECTION_ATTEMPTS: u32 = 3000;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Server {
    Memcached,
    Redis,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    socket: PathBuf,
    /// Bytes in all values together
    #[arg(long, value_parser = parse_size)]
    size: u64,
    /// Bytes in one value
    #[arg(long, value_parser = parse_size)]
    pub value: u64,
}

impl Options {
    pub fn keys(&self) -> u64 {
        (self.size / self.value.max(1)).max(1)
    }
}

pub struct Store {
    server: Server,
    stream: BufReader<UnixStream>,
    /// The zeros, and the line end that follows them in both protocols.
    value: Vec<u8>,
    received: Vec<u8>,
}

impl Store {
    /// Waits for a server that is still starting.
    pub fn connect(server: Server, options: &Options) -> io::Result<Self> {
        let mut stream = UnixStream::connect(&options.socket);
        for _ in 0..CONNECTION_ATTEMPTS {
            if stream.is_ok() {
                break;
            }
            std::thread::sleep(BETWEEN_ATTEMPTS);
            stream = UnixStream::connect(&options.socket);
        }
        let value = [&vec![0; options.value as usize][..], b"\r\n"].concat();
        Ok(Self { server, stream: BufReader::new(stream?), received: value.clone(), value })
    }

    pub fn set(&mut self, key: u64) -> io::Result<()> {
        let length = self.value.len() - 2;
        let (header, reply) = match self.server {
            Server::Memcached => (format!("set {key:016x} 0 0 {length}\r\n"), "STORED"),
            Server::Redis => {
                (format!("*3\r\n$3\r\nSET\r\n$16\r\n{key:016x}\r\n${length}\r\n"), "+OK")
            }
        };
        self.stream.get_mut().write_all(header.as_bytes())?;
        self.stream.get_mut().write_all(&self.value)?;
        self.expect(reply)
    }

    /// Fails unless the value is there, and is what `set` stored.
    pub fn check(&mut self, key: u64) -> io::Result<()> {
        let (request, reply) = match self.server {
            Server::Memcached => (format!("get {key:016x}\r\n"), "VALUE "),
            Server::Redis => {
                (format!("GET {key:016x}\r\n"), &*format!("${}", self.value.len() - 2))
            }
        };
        self.stream.get_mut().write_all(request.as_bytes())?;
        self.expect(reply)?;
        self.stream.read_exact(&mut self.received)?;
        if self.received != self.value {
            return Err(io::Error::other(format!("key {key} came back with another value")));
        }
        if self.server == Server::Memcached { self.expect("END") } else { Ok(()) }
    }

    /// Redis refuses while it is still saving the last one, which is as good.
    pub fn start_snapshot(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(b"BGSAVE\r\n")?;
        self.expect("")
    }

    fn expect(&mut self, start: &str) -> io::Result<()> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        if line.starts_with(start) {
            return Ok(());
        }
        Err(io::Error::other(format!("the server answered {:?}, not {start:?}", line.trim_end())))
    }
}
