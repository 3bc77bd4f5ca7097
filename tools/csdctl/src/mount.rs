// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl mount`: its arguments, those that mount(8) gives it, and going into the background.

mod status;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fs};

use clap::{ArgGroup, Args, ValueEnum};
use nix::unistd::{chdir, dup2_stderr, dup2_stdin, dup2_stdout, geteuid, setsid};
use nvme_csd::job::{Compression, Format, Name, Options};
use nvme_csd_mount::{Flag, Settings, control};

use crate::console::Console;
use crate::{args, signals};

/// The hidden subcommand that runs a program for the daemon.
pub const PROGRAM_RUNNER: &str = "mount-runner";
const ACTIONS: [&str; 3] = ["flush", "status", "expand"];
/// Several files are compressed at once, and the `cpu` path should leave the machine to its users.
const THREADS_FOR_A_FILE: usize = 2;

#[derive(Args)]
#[command(group(ArgGroup::new("action").args(ACTIONS)), args_override_self = true)]
pub struct Arguments {
    /// What to compress files to
    #[arg(long, value_enum, default_value_t = FormatName::Zstd)]
    format: FormatName,
    /// 1 is the fastest. zstd goes to 19 and defaults to 3, gzip goes to 9 and defaults to 6
    #[arg(short, long)]
    level: Option<u8>,
    /// The most that a read has to decode: a power of two from 4K to 4M
    #[arg(long, value_name = "SIZE", default_value = "4M", value_parser = args::bytes)]
    member_size: u64,
    /// Compress a file once it has been closed for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    idle: Duration,
    /// Take no programs, so that the kernel can serve all reads and writes of plain files
    #[arg(long)]
    no_programs: bool,
    /// Let other users in, which a mount by root always does
    #[arg(long)]
    allow_other: bool,
    /// Serve the mount in this process, and return when it ends
    #[arg(short, long)]
    foreground: bool,
    /// Options as in fstab, such as ro,noexec,format=gzip,idle=60
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',')]
    options: Vec<String>,
    /// Compress what is waiting in this mount, and return when that is done
    #[arg(long, value_name = "MOUNTPOINT")]
    flush: Option<PathBuf>,
    /// Show how each file under this folder of a mount is stored
    #[arg(long, value_name = "MOUNTPOINT")]
    status: Option<PathBuf>,
    /// Make every file plain in this folder, which must not be mounted
    #[arg(long, value_name = "BACKING")]
    expand: Option<PathBuf>,
    /// With --status, print one JSON object a line for each file, and one for the total
    #[arg(long, requires = "status")]
    json: bool,
    /// Says on standard output when it has mounted, and then lets go of the standard streams.
    #[arg(long, hide = true)]
    detach: bool,
    /// The folder that holds the files
    #[arg(required_unless_present = "action", conflicts_with = "action")]
    backing: Option<PathBuf>,
    /// Where they appear; it may be BACKING itself
    #[arg(required_unless_present = "action")]
    mountpoint: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Zstd,
    Gzip,
}

/// For the type `fuse.csdctl`, mount(8) runs `csdctl BACKING MOUNTPOINT -o OPTIONS`. This makes that a
/// subcommand, and gives each of our own options in any `-o` its usual form.
pub fn spell_out(words: &mut Vec<OsString>) {
    if matches!(&words[..], [_, backing, _, flag, _] if flag == "-o" && Path::new(backing).is_absolute())
    {
        words.insert(1, "mount".into());
    }
    let lists = words
        .windows(2)
        .filter(|pair| words[1] == "mount" && pair[0] == "-o");
    let options = lists.flat_map(|pair| pair[1].to_str().unwrap_or_default().split(','));
    let own = Vec::from_iter(
        options
            .filter(|it| is_own(it))
            .map(|it| format!("--{}", it.replace('_', "-")).into()),
    );
    if !own.is_empty() {
        words.splice(2..2, own);
    }
}

fn is_own(option: &str) -> bool {
    let name = option
        .split('=')
        .next()
        .unwrap_or_default()
        .replace('_', "-");
    [
        "format",
        "level",
        "member-size",
        "idle",
        "no-programs",
        "allow-other",
    ]
    .contains(&&*name)
}

/// Fails only on wrong usage.
pub fn run(arguments: &Arguments, console: &mut Console) -> Result<(), String> {
    let settings = arguments.settings()?;
    let outcome = match arguments {
        Arguments {
            flush: Some(mount), ..
        } => flush(mount, console),
        Arguments {
            status: Some(mount),
            ..
        } => status::print(mount, arguments.json, console),
        Arguments {
            expand: Some(backing),
            ..
        } => expand(backing, settings, console),
        Arguments {
            backing: Some(backing),
            mountpoint: Some(at),
            ..
        } if arguments.foreground || arguments.detach => {
            serve((backing, at), settings, arguments.detach)
        }
        _ => start_daemon(console),
    };
    outcome.unwrap_or_else(|cause| console.fail(cause));
    Ok(())
}

fn flush(mount: &Path, console: &mut Console) -> io::Result<()> {
    let flushed = control::flush(mount).map_err(|cause| about(mount, cause))?;
    flushed.failures.iter().for_each(|why| console.fail(why));
    if let more @ 1.. = flushed.failed - flushed.failures.len() {
        console.fail(format_args!("{more} more were not compressed"));
    }
    Ok(())
}

fn expand(backing: &Path, settings: Settings, console: &mut Console) -> io::Result<()> {
    let failures = Mutex::new(Vec::new());
    let count = nvme_csd_mount::expand(backing, settings, |why| {
        failures
            .lock()
            .into_iter()
            .for_each(|mut it| it.push(why.clone()))
    })?;
    failures
        .into_inner()
        .unwrap_or_default()
        .iter()
        .for_each(|why| console.fail(why));
    console.note(format_args!(
        "expanded {count} of the files in {}",
        Name(backing)
    ));
    Ok(())
}

fn serve(
    (backing, mountpoint): (&Path, &Path),
    settings: Settings,
    detach: bool,
) -> io::Result<()> {
    if detach {
        setsid()?;
    }
    let mut mounted = nvme_csd_mount::mount(backing, mountpoint, settings)?;
    let mut unmounter = mounted.unmounter();
    signals::before_stopping(move || drop(unmounter.unmount()));
    chdir("/")?;
    if detach {
        let null = fs::File::options()
            .read(true)
            .write(true)
            .open("/dev/null")?;
        io::stdout().write_all(b"\n")?;
        dup2_stdin(&null)
            .and(dup2_stderr(&null))
            .and(dup2_stdout(&null))?;
    }
    mounted.serve()
}

/// Runs this command again as the daemon, which says itself why it cannot mount.
fn start_daemon(console: &mut Console) -> io::Result<()> {
    let mut words = Vec::from_iter(env::args_os());
    spell_out(&mut words);
    let after = words
        .iter()
        .position(|word| word == "mount")
        .map_or(words.len(), |at| at + 1);
    words.insert(after, "--detach".into());
    let mut daemon = process::Command::new(env::current_exe()?);
    let mut daemon = daemon
        .arg0(&words[0])
        .args(&words[1..])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut said = Vec::new();
    daemon
        .stdout
        .take()
        .map(|mut pipe| pipe.read_to_end(&mut said))
        .transpose()?;
    if said.is_empty() {
        daemon.wait()?;
        console.fail_silently();
    }
    Ok(())
}

fn about(file: &Path, cause: io::Error) -> io::Error {
    io::Error::other(format!("{}: {cause}", Name(file)))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.0..=1e9).contains(it));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("write a number of seconds, such as 0, 0.5 or 600")
}

impl Arguments {
    fn settings(&self) -> Result<Settings, String> {
        let mut compression = Compression::new(match self.format {
            FormatName::Zstd => Format::Zstd,
            FormatName::Gzip => Format::Gzip,
        });
        compression.level = self.level.unwrap_or(compression.level);
        compression.member_bytes = self.member_size as usize;
        args::check_compression(&compression)?;
        let mut options = Options::default();
        options.threads = NonZero::new(THREADS_FOR_A_FILE);
        Ok(Settings {
            compression,
            idle: self.idle,
            programs: !self.no_programs,
            allow_other: self.allow_other || geteuid().is_root(),
            flags: self.flags()?,
            options,
            program_runner: &[PROGRAM_RUNNER],
        })
    }

    /// Of two that contradict each other, the later counts.
    fn flags(&self) -> Result<Vec<Flag>, String> {
        const PAIRS: [[(&str, Flag); 2]; 5] = [
            [("rw", Flag::RW), ("ro", Flag::RO)],
            [("suid", Flag::Suid), ("nosuid", Flag::NoSuid)],
            [("dev", Flag::Dev), ("nodev", Flag::NoDev)],
            [("exec", Flag::Exec), ("noexec", Flag::NoExec)],
            [("atime", Flag::Atime), ("noatime", Flag::NoAtime)],
        ];
        const FOR_OTHERS: [&str; 9] = [
            "", "defaults", "auto", "noauto", "nofail", "user", "users", "_netdev", "relatime",
        ];
        let mut flags = [const { None }; PAIRS.len()];
        for option in self
            .options
            .iter()
            .filter(|it| !is_own(it) && !it.starts_with("x-"))
        {
            let is_named = |(name, _): &&(&str, Flag)| name == option;
            let pairs = PAIRS;
            match (0..)
                .zip(&pairs)
                .find_map(|(index, pair)| Some((index, pair.iter().find(is_named)?)))
            {
                Some((index, (_, flag))) => flags[index] = Some(flag.clone()),
                None if FOR_OTHERS.contains(&&**option) || option.starts_with("user=") => {}
                None => return Err(format!("there is no mount option {option}")),
            }
        }
        Ok(flags.into_iter().flatten().collect())
    }
}
