// Frames with mangled names, for deep_stack.c.
namespace model {

template <typename T, int Rank> struct Tensor {
    __attribute__((noipa)) int reserve(void (*allocate)()) {
        allocate();
        return Rank;
    }
};

namespace layers {
template <typename T> __attribute__((noipa)) int build(void (*allocate)()) {
    return Tensor<T, 3>().reserve(allocate) + 1;
}
} // namespace layers

} // namespace model

extern "C" int through_templates(void (*allocate)()) { return model::layers::build<float>(allocate) + 1; }
