fn main() {
    // Vendor libraries keep pointers to our functions, so a `dlclose` must not unmap them.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
