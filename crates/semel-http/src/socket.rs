use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use reqwest::Client;
use tokio::net::UnixListener;

const NAME: &str = "socket";

/// The socket on which the process that holds a folder answers for it. Only its owner can connect.
#[derive(Debug)]
pub struct Socket {
    path: PathBuf,
    _folder: File,
}

impl Socket {
    /// The address for requests. Its host means nothing.
    pub const URL: &str = "http://localhost";

    /// The socket of a folder that exists. Keep it for as long as its listener or client is in use.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let open = File::open(folder)?;
        // A socket's path may have about 100 bytes, and a folder's often has more.
        let short = format!("/proc/self/fd/{}", open.as_raw_fd());
        let folder = if cfg!(target_os = "linux") { Path::new(&short) } else { folder };
        Ok(Self { path: folder.join(NAME), _folder: open })
    }

    /// Listens, in place of any earlier process. Hold the folder's lock first.
    pub fn listen(&self) -> io::Result<UnixListener> {
        // Bound where nobody else can reach it, since it has the umask's mode until that is changed.
        let private = self.path.with_file_name("socket-new");
        match fs::remove_dir_all(&private) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700)
                .create(&private)?,
        }
        let draft = private.join(NAME);
        let listener = UnixListener::bind(&draft)?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o600))?;
        fs::rename(draft, &self.path)?;
        fs::remove_dir(private).map(|()| listener)
    }

    /// Removes the socket's file. Do so before letting go of the folder's lock.
    pub fn remove(&self) {
        fs::remove_file(&self.path).ok();
    }

    /// Whether a process is listening.
    pub fn answers(&self) -> bool {
        std::os::unix::net::UnixStream::connect(&self.path).is_ok()
    }

    /// A client whose requests all go to the socket.
    pub fn client(&self) -> io::Result<Client> {
        let builder = crate::builder().tls_certs_only([]).unix_socket(&*self.path);
        builder.build().map_err(io::Error::other)
    }
}
