// A GoogleTest binary whose main() overrules its caller, in the ways that MODE lists.
#include <gtest/gtest.h>
#include <unistd.h>

static bool mode_has(const char *mode)
{
    return getenv("MODE") && strstr(getenv("MODE"), mode);
}

TEST(Three, First)
{
    printf("Found these.\n  gpu0\n  gpu1\n");
}

TEST(Three, Second)
{
    if (mode_has("crash"))
        abort();
    if (mode_has("exit"))
        exit(0);
    if (mode_has("hang"))
        pause();
    EXPECT_FALSE(mode_has("fail"));
}

TEST(Three, Third)
{
    if (mode_has("slow"))
        pause();
    if (mode_has("skip"))
        GTEST_SKIP();
}

TEST(Mpi, LeftOut)
{
}

TEST(Twice, FailsAgain)
{
    static int runs;
    EXPECT_EQ(++runs, 1);
}

int main(int argc, char **argv)
{
    if (mode_has("no-arguments"))
        testing::InitGoogleTest();
    else
        testing::InitGoogleTest(&argc, argv);
    testing::TestEventListeners &listeners = testing::UnitTest::GetInstance()->listeners();
    if (mode_has("filter"))
        testing::GTEST_FLAG(filter) = "Three.*";
    if (mode_has("colour"))
        testing::GTEST_FLAG(color) = "yes";
    if (mode_has("repeat"))
        testing::GTEST_FLAG(repeat) = 2;
    if (mode_has("quiet"))
        delete listeners.Release(listeners.default_result_printer());
    if (mode_has("own-report")) {
        testing::GTEST_FLAG(output) = "xml:/dev/null";
        printf("Devices.\n  gpu0\n");
    }
    int code = RUN_ALL_TESTS();
    if (mode_has("own-report"))
        printf("  freed\n");
    return mode_has("always-0") ? 0 : code;
}
