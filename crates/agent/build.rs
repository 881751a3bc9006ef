fn main() {
    // Vendor libraries keep pointers to our functions, so a `dlclose` must not unmap them.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Our wrappers call each other, and must not reach another preloaded library's by the same name.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
}
