/* Has the first Vulkan device fill a buffer, and checks the result. */
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#define CHECK(call) check(call, #call)
enum {
    WORDS = 1024,
    PATTERN = 0x600df00d
};

static void check(VkResult result, const char *call)
{
    if (result >= VK_SUCCESS)
        return;
    fprintf(stderr, "%s gave %d\n", call, result);
    exit(1);
}

static VkDevice open_device(VkPhysicalDevice *ret_gpu)
{
    VkInstance instance;
    CHECK(vkCreateInstance(&(VkInstanceCreateInfo){ VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO }, NULL,
                           &instance));
    uint32_t count = 1;
    CHECK(vkEnumeratePhysicalDevices(instance, &count, ret_gpu));
    check(count ? VK_SUCCESS : VK_ERROR_DEVICE_LOST, "the search for a device");
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(*ret_gpu, &properties);
    printf("device: %s\n", properties.deviceName);

    VkDeviceQueueCreateInfo queue = { VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                      .pQueuePriorities = &(float){ 1 } };
    VkDeviceCreateInfo info = { VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue };
    VkDevice device;
    CHECK(vkCreateDevice(*ret_gpu, &info, NULL, &device));
    return device;
}

static VkDeviceMemory back_buffer(VkPhysicalDevice gpu, VkDevice device, VkBuffer buffer)
{
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    VkPhysicalDeviceMemoryProperties offer;
    vkGetPhysicalDeviceMemoryProperties(gpu, &offer);
    /* The specification promises one such type for every buffer. */
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) ||
           !(offer.memoryTypes[type].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        type++;
    VkMemoryAllocateInfo info = { VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, type };
    VkDeviceMemory memory;
    CHECK(vkAllocateMemory(device, &info, NULL, &memory));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    return memory;
}

static void fill(VkDevice device, VkBuffer buffer)
{
    VkCommandBufferAllocateInfo info = { VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandBufferCount = 1 };
    VkCommandPoolCreateInfo pool = { VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO };
    CHECK(vkCreateCommandPool(device, &pool, NULL, &info.commandPool));
    VkCommandBuffer commands;
    CHECK(vkAllocateCommandBuffers(device, &info, &commands));
    VkCommandBufferBeginInfo begin = { VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO };
    CHECK(vkBeginCommandBuffer(commands, &begin));
    vkCmdFillBuffer(commands, buffer, 0, VK_WHOLE_SIZE, PATTERN);
    VkMemoryBarrier barrier = { VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL,
                                VK_ACCESS_TRANSFER_WRITE_BIT, VK_ACCESS_HOST_READ_BIT };
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &barrier, 0, NULL, 0, NULL);
    CHECK(vkEndCommandBuffer(commands));

    VkQueue queue;
    vkGetDeviceQueue(device, 0, 0, &queue);
    VkSubmitInfo work = { VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                          .pCommandBuffers = &commands };
    CHECK(vkQueueSubmit(queue, 1, &work, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
}

int main(void)
{
    VkPhysicalDevice gpu;
    VkDevice device = open_device(&gpu);
    VkBufferCreateInfo info = { VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = WORDS * sizeof(uint32_t),
                                .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT };
    VkBuffer buffer;
    CHECK(vkCreateBuffer(device, &info, NULL, &buffer));
    VkDeviceMemory memory = back_buffer(gpu, device, buffer);
    fill(device, buffer);
    void *words;
    CHECK(vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &words));
    return ((uint32_t *)words)[WORDS - 1] != PATTERN;
}
