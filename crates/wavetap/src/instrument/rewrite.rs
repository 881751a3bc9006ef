//! Makes the copy of a file that records whenever it runs.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use wavetap_instrument::{Choice, Stored, Tally, rewrite, unmatched};

use super::subject::unfit;
use super::{Subject, linked};

pub struct Rewriting<'a> {
    subject: &'a Subject,
    output: &'a Path,
    bytes: Vec<u8>,
    tally: Tally,
    pub warnings: Vec<String>,
}

impl<'a> Rewriting<'a> {
    /// It writes nothing yet.
    pub fn of(
        subject: &'a Subject,
        choice: &Choice,
        stored: Stored,
        output: &'a Path,
    ) -> Result<Rewriting<'a>> {
        if let Ok(there) = output.metadata() {
            let (original, output) = (subject.path.metadata()?, output.display());
            let is_same = (there.dev(), there.ino()) == (original.dev(), original.ino());
            ensure!(!is_same, "{output} is the original, which is never changed. Give the copy another name");
            ensure!(
                there.is_file(),
                "{output} is there already, and is no plain file. Give the copy another name"
            );
        }
        let (bytes, tally) =
            rewrite(&subject.file, choice, subject.is_program, stored, &command(subject.is_program))
                .map_err(|why| unfit(&subject.path, why))?;
        let mut warnings = unmatched(choice, || vec![&subject.file]);
        warnings.extend((tally.probed == 0).then(|| format!("{} has no probes.", output.display())));
        Ok(Rewriting { subject, output, bytes, tally, warnings })
    }

    /// In one step. Gives a warning if the copy has lost a library by its move.
    pub fn save(&self) -> Result<Option<String>> {
        let write = || -> std::io::Result<()> {
            let folder = Path::new(".").join(self.output.parent().unwrap_or("".as_ref()));
            fs::create_dir_all(&folder)?;
            let mut draft = tempfile::Builder::new().prefix(".wavetap-").tempfile_in(folder)?;
            draft.write_all(&self.bytes)?;
            draft
                .as_file()
                .set_permissions(Permissions::from_mode(self.subject.path.metadata()?.mode() & 0o777))?;
            Ok(draft.persist(self.output).map(drop)?)
        };
        let output = self.output.display();
        write().with_context(|| format!("cannot write {output}. Choose a folder that you can write to"))?;
        let mut lost = linked(self.output).missing;
        if !lost.is_empty() {
            let before = linked(&self.subject.file.real_path).missing;
            lost.retain(|name| !before.contains(name));
        }
        let remedy = "Put it beside the original, or set LD_LIBRARY_PATH.";
        Ok((!lost.is_empty())
            .then(|| format!("{output} does not find {} from there. {remedy}", lost.join(", "))))
    }

    pub fn describe(&self) -> String {
        format!("wrote {}. {}", self.output.display(), self.tally.describe())
    }
}

/// For `/bin/sh`. With `exec`, the wavetap that it starts is a child of the program.
fn command(is_program: bool) -> Vec<u8> {
    let maker = std::env::current_exe().unwrap_or_default();
    let quoted =
        Vec::from_iter(maker.as_os_str().as_bytes().split(|byte| *byte == b'\'')).join(&b"'\\''"[..]);
    let role = if is_program { "program" } else { "library" };
    let rest = format!(
        "'; [ -x \"$maker\" ] || maker=$(command -v wavetap) && exec \"$maker\" boot-rewritten {role}; \
         echo 'wavetap: the program runs unprofiled: it has an instrumented {role} file, but the wavetap \
         that made that is gone. Put wavetap on PATH.' >&2"
    );
    [b"maker='", &quoted[..], rest.as_bytes()].concat()
}
