//! A function's bare name, as `rocprofv3 -T` gives it.

/// `void ns::scale<float>(float*) [clone .1]` becomes `scale`.
pub fn truncate(demangled: &str) -> &str {
    let mut depth = 0usize;
    let name = demangled.trim_end_matches(|letter| {
        match letter {
            ')' | '>' | ']' => depth += 1,
            '(' | '<' | '[' if depth > 0 => depth -= 1,
            _ => return depth > 0 || letter == ' ',
        }
        true
    });
    name.rsplit([' ', ':']).next().filter(|bare| !bare.is_empty()).unwrap_or(demangled)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_bare_name() {
        assert_eq!(truncate("void a::(anonymous namespace)::k<b<1>, {lambda(int)#1}>(c[2]) [clone .1]"), "k");
        for plain in ["plain_kernel", "", "<>", "a:"] {
            assert_eq!(truncate(plain), plain);
        }
    }
}
