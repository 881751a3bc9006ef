/// Why a whole file cannot be patched. Each reads on from the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is not an ELF file. Name a compiled program or shared library")]
    NotElf,
    #[error("is cut short or damaged ({0}). Copy or build it again")]
    Damaged(String),
    #[error("is for another CPU. Only x86-64 can be instrumented")]
    OtherCpu,
    #[error("is an object file or a core dump. Name a linked program or shared library")]
    NotLinked,
    #[error("has no section headers, so its code cannot be told from its data. Use a copy that has them")]
    NoSections,
    #[error("is instrumented already. Start from the original")]
    Instrumented,
    #[error("has the runtime of {0}, which cannot be patched safely. Use `wavetap sample`")]
    Runtime(&'static str),
    #[error("has relocations in its code. Build it with -fPIC")]
    TextRelocations,
    #[error("is statically linked, so it cannot load the agent. Link it dynamically")]
    Static,
    #[error("takes up 2 GiB of addresses or more, which a jump cannot cross. Use `wavetap sample`")]
    TooLarge,
    #[error("has no room for two more program headers. Run it under `wavetap instrument` instead")]
    NoRoomForHeaders,
    #[error("was rewritten by a later wavetap. Use that one, or rewrite it again")]
    LaterFormat,
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Error {
        Error::Damaged(error.to_string())
    }
}

/// Why one function cannot be probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("has bytes that are no instructions")]
    Undecodable,
    #[error("has a jump into the middle of an instruction")]
    OverlappingInstructions,
    #[error("holds data, or a label that is used as data")]
    HoldsData,
    #[error("has an exception table of an unknown form")]
    UnknownHandlers,
    #[error("lies inside another function")]
    Nested,
    #[error("is not entered by a call")]
    NotCalled,
    #[error("is copied elsewhere by its runtime")]
    Copied,
    #[error("has an instruction at its entry or an exit that cannot be moved")]
    Immovable,
    #[error("has no room for a jump, and needs a trap")]
    NeedsTrap,
}
