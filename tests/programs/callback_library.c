// A library whose one function is named by the build. Two builds load at the same address.
void NAME(void (*callback)(void)) {
    volatile char pad[PAD];
    pad[0] = 1;
    callback();
    pad[1] = pad[0];
}
