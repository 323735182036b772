// A vendor's library, built stripped and without frame pointers. It leaks a 32-byte object that owns an 8-byte one.
namespace {

struct Session {
    long *counter = new long(0);
    long settings[3] = {};
};

__attribute__((noipa)) Session *create() { return new Session; }

__attribute__((noipa)) long prepare() { return *create()->counter + 1; }

} // namespace

extern "C" long vendor_open() { return prepare() - 1; }
