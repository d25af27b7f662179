# Starts dbx-serve with Windows, and again within a minute whenever it has ended. Run this as an administrator.
#   .\install-task.ps1 -Reader SCANNER\operator -Device 3060
param(
    [Parameter(Mandatory)] [string] $Reader,  # the account of the scanner's software
    [string] $Data = "C:\ProgramData\dbx-edge",
    [Parameter(Mandatory)] [string] $Device,  # cpu, a2000 or 3060
    [string] $Model = "cells"
)
$ErrorActionPreference = "Stop"

# Only the service (S-1-5-19), administrators and the reader may see the token and the results.
New-Item -ItemType Directory -Force $Data | Out-Null
icacls $Data /inheritance:r /grant "*S-1-5-19:(OI)(CI)M" "*S-1-5-32-544:(OI)(CI)F" "${Reader}:(OI)(CI)RX"
if ($LASTEXITCODE) { throw "The permissions of $Data could not be set. Check -Reader." }

$action = New-ScheduledTaskAction -Execute "C:\dbx\current\Scripts\dbx-serve.exe" `
    -Argument "-o `"$Data\results`" --token-file `"$Data\token`" --device $Device --model `"$Model`""
$triggers = (New-ScheduledTaskTrigger -AtStartup),
    (New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval (New-TimeSpan -Minutes 1))
$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -MultipleInstances IgnoreNew `
    -Priority 5 -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries
Register-ScheduledTask -TaskName dbx-serve -Action $action -Trigger $triggers -Settings $settings `
    -User "NT AUTHORITY\LOCAL SERVICE" -Force
