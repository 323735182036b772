/* opencl
 *
 * Calls every traced function of OpenCL on the machine's first platform, and checks what its kernels computed. Prints:
 *
 *   calls   {function: count}, of those made after `ready`
 *   handles {kind: count}, of those that it made after `ready` and never released
 *   report  the fields that a tracer's report must have; a stack is given as a function that it passes through */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>

#include "workload.h"

#define ITEMS 1024
#define BYTES (ITEMS * sizeof(int))
/* A command waits for nothing, and returns an event that is never released. */
#define KEPT_EVENT 0, NULL, (kept_events++, &(cl_event){0})
/* Prints JSON that is written with single quotes. */
#define SAY(...) ({ char text_[4096]; snprintf(text_, sizeof text_, __VA_ARGS__); say(text_); })

#define CL(function, ...) (called(#function), function(__VA_ARGS__))
#define DO(function, ...) CHECK(CL(function, __VA_ARGS__))
/* For a function that returns a handle. */
#define MAKE(function, ...) ({ cl_int code_; __auto_type made_ = CL(function, __VA_ARGS__, &code_); CHECK(code_); made_; })

static const char *source = "kernel void scale(global int *v) { v[get_global_id(0)] *= 3; }"
                            "kernel void bump(global int *v) { atomic_inc(v); }";
static cl_context context;
static cl_command_queue queue;
static int kept_events;
static struct {
    const char *name;
    int count;
} calls[128];

static void called(const char *name) {
    int at = 0;
    while (calls[at].name && strcmp(calls[at].name, name))
        at++;
    calls[at].name = name;
    calls[at].count++;
}

static void say(const char *text) {
    for (; *text; text++)
        putchar(*text == '\'' ? '"' : *text);
}

FRAME static cl_mem retained_too_often(void) { return MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, 8 * MIB, NULL); }
FRAME static cl_mem kept_by_a_part(void) { return MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, 4 * MIB, NULL); }
FRAME static cl_mem on_the_host(void) { return MAKE(clCreateBuffer, context, CL_MEM_ALLOC_HOST_PTR, 2 * MIB, NULL); }

FRAME static void shared_leak(void) { REQUIRE(CL(clSVMAlloc, context, CL_MEM_READ_WRITE, MIB, 0)); }

FRAME static void asks_too_much(void) {
    cl_int code;
    REQUIRE(!CL(clCreateBuffer, context, CL_MEM_READ_WRITE, 1024 * 1024 * GIB, NULL, &code));
    EXPECT(CL_INVALID_BUFFER_SIZE, code);
}

static cl_mem part_of(cl_mem whole) {
    return MAKE(clCreateSubBuffer, whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, KIB});
}

static void references(void) {
    cl_mem buffer = retained_too_often();
    DO(clRetainMemObject, buffer);
    DO(clReleaseMemObject, buffer);

    buffer = kept_by_a_part();
    part_of(buffer);
    DO(clReleaseMemObject, buffer);
    on_the_host();
    shared_leak();

    buffer = MAKE(clCreateBufferWithProperties, context, NULL, CL_MEM_READ_WRITE, 16 * MIB, NULL);
    cl_mem part = part_of(buffer);
    DO(clRetainMemObject, buffer);
    DO(clReleaseMemObject, buffer);
    DO(clReleaseMemObject, buffer);
    DO(clReleaseMemObject, part);

    asks_too_much();
    REQUIRE(!CL(clCreateBuffer, context, CL_MEM_READ_WRITE, 0, NULL, NULL));

    cl_image_format format = {CL_RGBA, CL_UNORM_INT8};
    cl_image_desc shape = {CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 8};
    DO(clReleaseMemObject, MAKE(clCreateImage, context, 0, &format, &shape, NULL));
    DO(clReleaseMemObject,
       MAKE(clCreateImageWithProperties, context, NULL, CL_MEM_ALLOC_HOST_PTR, &format, &shape, NULL));
    DO(clReleaseMemObject, MAKE(clCreateImage2D, context, 0, &format, 8, 8, 0, NULL));
    DO(clReleaseMemObject, MAKE(clCreateImage3D, context, 0, &format, 8, 8, 8, 0, 0, NULL));
}

static void copies(cl_mem buffer, int *host) {
    cl_mem other = MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, BYTES, NULL);
    size_t origin[3] = {0}, region[3] = {16, 4, 2};
    DO(clEnqueueFillBuffer, queue, other, host, sizeof *host, 0, BYTES, KEPT_EVENT);
    DO(clEnqueueCopyBuffer, queue, buffer, other, 8, 4, 2000, KEPT_EVENT);
    DO(clEnqueueCopyBufferRect, queue, buffer, other, origin, origin, region, 0, 0, 0, 0, KEPT_EVENT);
    DO(clEnqueueWriteBufferRect, queue, other, CL_FALSE, origin, origin, region, 0, 0, 0, 0, host, KEPT_EVENT);
    region[2] = 1;
    DO(clEnqueueReadBufferRect, queue, other, CL_FALSE, origin, origin, region, 0, 0, 0, 0, host, KEPT_EVENT);
    void *mapped = MAKE(clEnqueueMapBuffer, queue, other, CL_TRUE, CL_MAP_READ, 0, BYTES, KEPT_EVENT);
    DO(clEnqueueUnmapMemObject, queue, other, mapped, KEPT_EVENT);
    DO(clReleaseMemObject, other);

    void *first = CL(clSVMAlloc, context, CL_MEM_READ_WRITE, BYTES, 0);
    void *second = CL(clSVMAlloc, context, CL_MEM_READ_WRITE, BYTES, 0);
    DO(clEnqueueSVMMemFill, queue, first, host, sizeof *host, BYTES, KEPT_EVENT);
    DO(clEnqueueSVMMemcpy, queue, CL_FALSE, second, first, 1000, KEPT_EVENT);
    DO(clEnqueueSVMMap, queue, CL_TRUE, CL_MAP_READ, second, BYTES, KEPT_EVENT);
    DO(clEnqueueSVMUnmap, queue, second, KEPT_EVENT);
    DO(clEnqueueSVMFree, queue, 1, &second, NULL, NULL, KEPT_EVENT);
    DO(clFinish, queue);
    CL(clSVMFree, context, first);
}

static void bind(cl_kernel kernel, cl_mem buffer) { CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer)); }

static void launches(cl_program program, cl_mem buffer) {
    cl_kernel scale = MAKE(clCreateKernel, program, "scale"), clone = MAKE(clCloneKernel, scale);
    DO(clRetainKernel, scale);
    DO(clReleaseKernel, scale);
    bind(scale, buffer);
    bind(clone, buffer);
    size_t global[] = {ITEMS, 77, 77}, local[] = {64, 7, 7};
    DO(clEnqueueNDRangeKernel, queue, scale, 1, NULL, global, local, KEPT_EVENT);
    DO(clEnqueueNDRangeKernel, queue, scale, 1, NULL, global, local, KEPT_EVENT);
    DO(clReleaseKernel, scale);
    DO(clEnqueueNDRangeKernel, queue, clone, 1, NULL, global, local, KEPT_EVENT);
    DO(clEnqueueNDRangeKernel, queue, clone, 1, NULL, global, local, KEPT_EVENT);
    DO(clFinish, queue);
    DO(clReleaseKernel, clone);

    /* These come without names, perhaps under the handles that were just released. */
    cl_kernel both[2];
    char name[16];
    CHECK(clCreateKernelsInProgram(program, 2, both, NULL));
    DO(clGetKernelInfo, both[0], CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    cl_kernel bump = both[strcmp(name, "bump") != 0];
    DO(clGetKernelInfo, both[1], CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    DO(clGetKernelInfo, bump, CL_KERNEL_NUM_ARGS, sizeof name, name, NULL);
    bind(bump, buffer);
    cl_event done;
    for (int i = 0; i < 3; i++)
        DO(clEnqueueNDRangeKernel, queue, bump, 2, NULL, (size_t[]){8, 6}, (size_t[]){4, 2}, KEPT_EVENT);
    for (int i = 0; i < 2; i++)
        DO(clEnqueueNDRangeKernel, queue, bump, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL);
    DO(clEnqueueTask, queue, bump, 0, NULL, &done);
    DO(clFlush, queue);
    DO(clWaitForEvents, 1, &done);
    DO(clReleaseEvent, done);
}

/* Leaves one queue, one program and one kernel, each by a release too few. */
static void handles(cl_device_id device, cl_program built) {
    DO(clReleaseCommandQueue, MAKE(clCreateCommandQueue, context, device, 0));
    cl_command_queue other = MAKE(clCreateCommandQueueWithProperties, context, device, NULL);
    DO(clRetainCommandQueue, other);
    DO(clReleaseCommandQueue, other);

    cl_event event = MAKE(clCreateUserEvent, context);
    CHECK(clSetUserEventStatus(event, CL_COMPLETE));
    DO(clRetainEvent, event);
    DO(clReleaseEvent, event);
    DO(clReleaseEvent, event);
    DO(clEnqueueMarkerWithWaitList, queue, KEPT_EVENT);
    DO(clEnqueueBarrierWithWaitList, queue, KEPT_EVENT);
    DO(clFinish, queue);

    cl_program program = MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
    DO(clRetainProgram, program);
    DO(clReleaseProgram, program);
    cl_kernel kernel = MAKE(clCreateKernel, built, "bump");
    DO(clRetainKernel, kernel);
    DO(clReleaseKernel, kernel);

    /* Not every device can make programs in these ways, so each is given nothing and refuses. */
    cl_int codes[4];
    REQUIRE(!CL(clCreateProgramWithBinary, context, 0, NULL, NULL, NULL, NULL, &codes[0]));
    REQUIRE(!CL(clCreateProgramWithIL, context, NULL, 0, &codes[1]));
    REQUIRE(!CL(clCreateProgramWithBuiltInKernels, context, 0, NULL, NULL, &codes[2]));
    REQUIRE(!CL(clLinkProgram, context, 0, NULL, NULL, 0, NULL, NULL, NULL, &codes[3]));
}

int main(void) {
    cl_platform_id platform;
    cl_device_id device;
    cl_int code;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    REQUIRE(context = clCreateContext(NULL, 1, &device, NULL, NULL, &code));
    workload_ready();

    queue = MAKE(clCreateCommandQueueWithProperties, context, device, NULL);
    cl_program program = MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
    static int host[ITEMS];
    for (int i = 0; i < ITEMS; i++)
        host[i] = i;
    DO(clBuildProgram, program, 1, &device, NULL, NULL, NULL);
    cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_READ_WRITE, BYTES, NULL);
    DO(clEnqueueWriteBuffer, queue, buffer, CL_TRUE, 0, BYTES, host, KEPT_EVENT);
    launches(program, buffer);
    DO(clEnqueueReadBuffer, queue, buffer, CL_TRUE, 0, BYTES - 4, host, KEPT_EVENT);
    EXPECT(3 * 48 + 2 + 1, host[0]);
    EXPECT(81 * 1000, host[1000]);
    copies(buffer, host);
    DO(clReleaseMemObject, buffer);
    references();
    handles(device, program);
    DO(clReleaseProgram, program);
    DO(clReleaseCommandQueue, queue);

    SAY("{'handles':{'queue':1,'program':1,'kernel':1,'event':%d},'calls':{", kept_events);
    for (int at = 0; calls[at].name; at++)
        SAY("%s'%s':%d", at ? "," : "", calls[at].name, calls[at].count);
    SAY("},'report':{'quality':{'lost_events':0,'unknown_frees':0,'missed_frees':0,'unsized_blocks':4},"
        "'memory':{'device':{'allocs':8,'frees':6,'peak_bytes':%zu,'live_bytes':%zu},'managed':{'allocs':3,'frees':2},"
        "'pinned':{'allocs':2,'frees':1}},"
        "'leaks':[{'stack':'retained_too_often','space':'device','bytes':%zu,'device':null},"
        "{'stack':'kept_by_a_part','bytes':%zu},{'stack':'on_the_host','space':'pinned','bytes':%zu},"
        "{'stack':'shared_leak','space':'managed','bytes':%zu}],"
        "'out_of_memory':[{'stack':'asks_too_much','error':'CL_INVALID_BUFFER_SIZE','live_bytes':%zu}],",
        28 * MIB, 12 * MIB, 8 * MIB, 4 * MIB, 2 * MIB, MIB, 12 * MIB);
    SAY("'transfers':[{'direction':'HtoD','synchronous':true,'bytes':%zu,'host_memory':'unknown'},"
        "{'direction':'DtoH','synchronous':true,'bytes':%zu},{'direction':'DtoD','count':3,'bytes':3128},"
        "{'direction':'HtoD','synchronous':false,'bytes':128},{'direction':'DtoH','synchronous':false,'bytes':64}],"
        "'kernels':[{'name':'scale','count':4,'grid':[16,1,1],'block':[64,1,1],'dynamic_shared_bytes':null},"
        "{'name':'bump','count':3,'grid':[2,3,1],'block':[4,2,1]},{'name':'bump','count':2,'grid':null,'block':null},"
        "{'name':'bump','count':1,'grid':[1,1,1],'block':[1,1,1]}]}}\n",
        BYTES, BYTES - 4);
    workload_done();
}
