// Replays a 24-bit BMP to dbx-serve in strips, as a scanner would, prints each score as it comes,
// and follows the verdict.
//   DBX_TOKEN=... dotnet run --project examples/csharp -- URL IMAGE.bmp MPP
using System.Net;
using System.Net.Http.Json;
using System.Text.Json.Nodes;

if (args.Length != 3 || Environment.GetEnvironmentVariable("DBX_TOKEN") is not { } token)
    return Fail("Set DBX_TOKEN to the service's token, and give its url, a BMP and the µm per pixel.");
byte[] bmp = File.ReadAllBytes(args[1]);
if (bmp.Length < 54 || bmp[0] != 'B' || BitConverter.ToInt16(bmp, 28) != 24 || BitConverter.ToInt32(bmp, 22) < 0)
    return Fail("The image must be a 24-bit BMP whose rows run from the bottom up, as most do.");
int start = BitConverter.ToInt32(bmp, 10), width = BitConverter.ToInt32(bmp, 18), height = BitConverter.ToInt32(bmp, 22);
int stride = (3 * width + 3) / 4 * 4;

// Pixels and the token must not go to a proxy.
using var http = new HttpClient(new HttpClientHandler { UseProxy = false })
    { BaseAddress = new Uri(args[0]), Timeout = TimeSpan.FromMinutes(30) };
http.DefaultRequestHeaders.Authorization = new("Bearer", token);
try
{
    var asked = new { name = Path.GetFileName(args[1]), size = new[] { width, height }, mpp = double.Parse(args[2]), reference = "replay" };
    string scan = $"scans/{(await Call(() => http.PostAsJsonAsync("scans", asked)))["id"]}";
    Task printing = PrintEvents(scan);
    await Send(scan, 0, 0, width, height, replace: false);
    // The slide is still on the stage. A scanner would refocus these regions, and grab them again.
    for (int round = 1; ; round++)
    {
        JsonNode found;
        do found = await Call(() => http.GetAsync($"{scan}/verdict"));
        while ((string?)found["verdict"] == "wait");
        Console.WriteLine($"verdict: {found["verdict"]} {found["regions"]!.ToJsonString()}");
        if ((string?)found["verdict"] == "unload" || round == 3) break;
        foreach (JsonNode? region in found["regions"]!.AsArray())
            await Send(scan, (int)region!["x"]!, (int)region["y"]!, (int)region["width"]!, (int)region["height"]!, replace: true);
    }
    JsonNode summary = await Call(() => http.PostAsync($"{scan}/finish", null));
    await printing;
    Console.WriteLine($"{summary["status"]}: {summary["tiles"]} tiles, mean {(double?)summary["mean_cellularity"]:F1}%, in {summary["folder"]}");
    return (string?)summary["status"] == "complete" ? 0 : 1;
}
catch (HttpRequestException error)
{
    return Fail(error.Message);
}

async Task Send(string scan, int left, int top, int columns, int allRows, bool replace)
{
    for (int y = top; y < top + allRows; y += 128)
    {
        int rows = Math.Min(128, top + allRows - y);
        var strip = new byte[rows * columns * 3];
        for (int row = 0; row < rows; row++)
            Buffer.BlockCopy(bmp, start + (height - 1 - y - row) * stride + left * 3, strip, row * columns * 3, columns * 3);
        string place = $"x={left}&y={y}&width={columns}&height={rows}&format=bgr8&replace={replace}";
        await Call(() => http.PutAsync($"{scan}/pixels?{place}", new ByteArrayContent(strip)));
    }
}

// A 429 means that nothing was taken: wait, and send the same again.
static async Task<JsonNode> Call(Func<Task<HttpResponseMessage>> send)
{
    while (true)
    {
        using HttpResponseMessage answer = await send();
        JsonNode body = JsonNode.Parse(await answer.Content.ReadAsStringAsync())!;
        if (answer.IsSuccessStatusCode) return body;
        if (answer.StatusCode != HttpStatusCode.TooManyRequests) throw new HttpRequestException($"{body["message"]}");
        await Task.Delay(answer.Headers.RetryAfter?.Delta ?? TimeSpan.FromSeconds(1));
    }
}

// After a broken connection it asks for what came after the last event that it saw.
async Task PrintEvents(string scan)
{
    string seen = "0", coming = "0";
    while (true)
    {
        using var lines = new StreamReader(await http.GetStreamAsync($"{scan}/events?cells=true&after={seen}"));
        try
        {
            while (await lines.ReadLineAsync() is { } line)
            {
                if (line.StartsWith("id: ")) coming = line[4..];
                if (!line.StartsWith("data: ")) continue;
                JsonNode data = JsonNode.Parse(line[6..])!;
                seen = coming;
                if ((string?)data["event"] == "tile")
                    Console.WriteLine($"({data["x"]}, {data["y"]}) {data["state"]} {(double?)data["cellularity"]:F0}, {data["cells"]?.AsArray().Count ?? 0} cells");
                if ((string?)data["event"] == "bed" && data["bed"] is { } bed)
                    Console.WriteLine($"bed so far: {(double?)bed["area_mm2"]:F2} mm2 at {(double?)bed["mean_cellularity"]:F0}%");
            }
            return;
        }
        catch (IOException) { }
    }
}

static int Fail(string message)
{
    Console.Error.WriteLine(message);
    return 1;
}
