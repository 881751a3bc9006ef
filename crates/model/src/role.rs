//! Tells the user's own ranges from those that a framework emits.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role<'a> {
    User,
    /// With its name, less the ids that differ from call to call.
    Operator(&'a str),
    /// Named `file.py(line): function`.
    PythonFrame,
}

impl Role<'_> {
    pub const OPERATOR_DOMAIN: &'static str = "operator";
    pub const PYTHON_DOMAIN: &'static str = "Python frame";

    pub fn of<'a>(name: &'a str, domain: Option<&str>) -> Role<'a> {
        let bare = Role::without_ids(name);
        match domain {
            Some(Role::PYTHON_DOMAIN) => Role::PythonFrame,
            Some(Role::OPERATOR_DOMAIN) => Role::Operator(name),
            // rocprof-compute adds a count and a place after `:#`.
            _ if bare.starts_with("aten::") || bare.starts_with("autograd::") => {
                Role::Operator(bare.split(":#").next().unwrap_or(bare))
            }
            // Only an operator has a place in autograd's sequence.
            _ if name[bare.len()..].starts_with(", seq = ") => Role::Operator(bare),
            _ => Role::User,
        }
    }

    /// PyTorch's `emit_nvtx` adds these to operators and to the user's ranges alike.
    pub fn without_ids(name: &str) -> &str {
        let is_id = |at: &usize| {
            [", seq = ", ", op_id = ", ", sizes = "].iter().any(|id| name[*at..].starts_with(id))
        };
        name.match_indices(',').map(|(at, _)| at).find(is_id).map_or(name, |at| &name[..at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_lose_their_ids() {
        for (name, role) in [
            ("aten::mm, seq = 4, op_id = 9, sizes = [[2, 2]]", Role::Operator("aten::mm")),
            ("aten::randn:#1@aten:0", Role::Operator("aten::randn")),
            ("MulBackward0, seq = 4, op_id = 9", Role::Operator("MulBackward0")),
            ("FSDP::pre_forward, op_id = 9", Role::User),
            ("load, then parse", Role::User),
        ] {
            assert_eq!(Role::of(name, None), role);
        }
    }
}
